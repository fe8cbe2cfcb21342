#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// y[i, j] = |a[i, :] - b[:, j]|², from differences, since the shortcut through a product cancels badly.
template <class Real>
struct DistanceProblem {
  const Real* a;  // Dense [rows, depth].
  const Real* b;  // [depth, columns], with rows padded to a multiple of kColumnMultiple.
  Real* y;        // Dense [rows, columns].
  int64_t rows, depth, columns;
};

// These run on the calling thread.
struct DistanceKernels {
  static constexpr int64_t kColumnMultiple = 32;

  void (*of_floats)(const DistanceProblem<float>& problem);
  void (*of_doubles)(const DistanceProblem<double>& problem);
};

}  // namespace ortolan
