#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/elementwise/activation.h"

namespace ortolan {

// kMax and kMin give NaN where either side is NaN.
enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kDivide, kMax, kMin };

// Loops over one run of floats, on the calling thread. An output may be the very same memory as an input.
struct VectorMath {
  void (*activate)(const Activation& activation, const float* x, float* y, int64_t count);
  void (*activate_rows)(const Activation& activation, const float* x, float* y, int64_t rows, int64_t columns,
                        int64_t stride);

  // A step is 1, or 0 to repeat one value.
  void (*combine)(Arithmetic operation, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y,
                  int64_t count);

  // Takes kAdd, kMultiply, kMax or kMin. An empty run gives the operation's identity.
  float (*reduce)(Arithmetic operation, const float* x, int64_t count);

  float (*dot)(const float* a, const float* b, int64_t count);
};

}  // namespace ortolan
