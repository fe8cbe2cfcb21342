#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// The loop of any ScalarOp. It is a family of its own so that a minimal build which needs only VectorMath links only
// the activations and the arithmetic.
struct ScalarKernels {
  // Operands that the operation does not have may be null. `y` may be the same memory as an operand.
  void (*apply)(const ScalarFunction& function, const float* a, const float* b, const float* c, float* y,
                int64_t count);
};

}  // namespace ortolan
