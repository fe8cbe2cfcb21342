#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Loops that do nothing but what a core is best at. Each returns a number that depends on all of its work.
struct LimitKernels {
  int operations_per_step;

  float (*multiply_add)(int64_t steps, float factor);
  // `count` is a multiple of 1024.
  float (*read)(const float* x, int64_t count);
};

}  // namespace ortolan
