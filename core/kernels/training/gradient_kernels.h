#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// For each column, adds up `a` into `sums` and a (b - center) into `products`. `center` and `sums` may be null.
struct ColumnSums {
  int64_t rows, columns;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  const float* center;
  float *sums, *products;
};

// Dense rows of a layer norm, or of an RMS norm where `mean` is null. `dx` may be `dy`.
struct RowNormGradient {
  int64_t rows, columns;
  const float *dy, *x, *scale;
  const float *mean, *inverse_deviation;  // One for each row.
  float* dx;
  float *scale_sums, *bias_sums;  // Added to.
};

// One window over channels-last images. Its pixels start at `offsets`, of which there is at least one.
struct WindowGradient {
  const int64_t* offsets;
  int64_t taps, channels;
  const float* dy;
  float* dx;  // Added to.
};

// Loops on the calling thread.
struct GradientKernels {
  void (*add_columns)(const ColumnSums& problem);
  void (*row_norm)(const RowNormGradient& problem);

  // Of one row, from the function's result `y`. `dx` may be either input.
  void (*softmax)(const float* dy, const float* y, float* dx, int64_t count);
  void (*log_softmax)(const float* dy, const float* y, float* dx, int64_t count);

  // A softmax in place, which gives zeros where every score is minus infinity.
  void (*weigh_scores)(float* scores, int64_t count);

  // The whole gradient goes to the window's first maximum in `x`, or to its last NaN if it has one.
  void (*max_window)(const WindowGradient& window, const float* x);
  void (*average_window)(const WindowGradient& window, float divisor);
};

}  // namespace ortolan
