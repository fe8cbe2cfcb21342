#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// Loops over one run of floats, on the calling thread. An output may be the very same memory as an input.
struct VectorMath {
  // These two take the operations for which IsActivation holds.
  void (*activate)(const ScalarFunction& activation, const float* x, float* y, int64_t count);
  void (*activate_rows)(const ScalarFunction& activation, const float* x, float* y, int64_t rows, int64_t columns,
                        int64_t stride);

  // Takes the arithmetic operations, kAdd to kMin. A step is 1, or 0 to repeat one value.
  void (*combine)(ScalarOp operation, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y,
                  int64_t count);

  // Takes kAdd, kMultiply, kMax or kMin. An empty run gives the operation's identity.
  float (*reduce)(ScalarOp operation, const float* x, int64_t count);

  float (*dot)(const float* a, const float* b, int64_t count);
};

}  // namespace ortolan
