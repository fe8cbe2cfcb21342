#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Loops that measure a core's peak arithmetic and memory rates. Each result depends on all of the work, so none is
// elided.
struct LimitKernels {
  int operations_per_step;

  float (*multiply_add)(int64_t steps, float factor);
  // `count` is a multiple of 1024.
  float (*read)(const float* x, int64_t count);
};

}  // namespace ortolan
