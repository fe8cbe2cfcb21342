#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// The kinds of reduction. kMax and kMin give NaN if any element is NaN.
enum class Fold : uint8_t { kSum, kSumOfMagnitudes, kSumOfSquares, kProduct, kMax, kMin };

// Reductions of a matrix of floats that is not empty, on the calling thread.
struct FoldKernels {
  // One result for each row. The rows lie end to end.
  void (*rows)(Fold fold, const float* x, int64_t rows, int64_t columns, float* y);
  void (*rows_of_doubles)(Fold fold, const double* x, int64_t rows, int64_t columns, double* y);
  // One result for each column.
  void (*columns)(Fold fold, const float* x, int64_t rows, int64_t columns, int64_t row_stride, float* y);
};

}  // namespace ortolan
