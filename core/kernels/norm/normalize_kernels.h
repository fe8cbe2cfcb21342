#pragma once

// The kernels of Softmax and NormalizeRows.

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// `columns` softmaxes side by side, each over `length` values that are `inner` apart. In one [length, inner] matrix:
//
//             <------------ inner ------------>
//           ^ . . . . x x x x x x . . . . . . .     Each column of x is one softmax, in one lane of a vector.
//    length | . . . . x x x x x x . . . . . . .     If inner is 1, vectors run along the length instead.
//           v . . . . x x x x x x . . . . . . .
//                     <-columns->
struct SoftmaxStrip {
  static constexpr int64_t kMostColumns = 64;

  const float* x;
  float* y;
  int64_t length, inner, columns;
  bool logarithm;
};

// One for each column of a strip.
struct alignas(64) SoftmaxTotals {
  float maxima[SoftmaxStrip::kMostColumns];  // Never minus infinity, so that they can be subtracted from it.
  float sums[SoftmaxStrip::kMostColumns];    // Of exp(x - maximum); for the logarithm, less 1.
};

struct Moments {
  double mean, variance;  // For an RMS norm, the mean is 0.
};

struct RowNormProblem;

// Each computation has one kernel that does it all, and two for long rows: `measure` gives the statistics of one
// segment of a row, and once the caller has merged those, `finish` writes a segment's results.
struct NormalizeKernels {
  // Of `count` strips, `length * inner` apart.
  void (*softmax)(const SoftmaxStrip& first, int64_t count);
  // Also leaves exp(x - maximum) in y, unless the logarithm is wanted.
  void (*measure_softmax)(const SoftmaxStrip& strip, SoftmaxTotals& totals);
  // Divides y by the sums, or writes x - maximum - log(1 + sum).
  void (*finish_softmax)(const SoftmaxStrip& strip, const SoftmaxTotals& totals);

  void (*normalize)(const RowNormProblem& problem, int64_t first_row, int64_t end_row);
  Moments (*measure_row)(const float* x, int64_t count, bool centered);
  void (*finish_row)(const RowNormProblem& problem, int64_t row, int64_t first_column, int64_t count, Moments moments);
};

}  // namespace ortolan
