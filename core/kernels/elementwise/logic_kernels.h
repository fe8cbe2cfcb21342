#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// What becomes of the operands a, b and c. A truth value is the float 0 or 1.
enum class Logic : uint8_t {
  kEqual,        // a == b
  kLess,         // a < b
  kLessOrEqual,  // a <= b
  kNot,          // !a
  kSelect,       // a ? b : c
};

struct LogicKernels {
  // `y` may be the very same memory as an operand.
  void (*apply)(Logic logic, const float* a, const float* b, const float* c, float* y, int64_t count);
};

}  // namespace ortolan
