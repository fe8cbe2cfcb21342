#include "kernels/gemm/distances.h"

#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using DoubleVec = double __attribute__((vector_size(sizeof(Vec))));

Vec AddSquare(Vec x, Vec sum) { return MultiplyAdd(x, x, sum); }
DoubleVec AddSquare(DoubleVec x, DoubleVec sum) { return x * x + sum; }

template <class Vector, int kRows, class Real>
void Tile(const DistanceProblem<Real>& problem, int64_t row, int64_t column) {
  constexpr int64_t kWidth = sizeof(Vector) / sizeof(Real), kMultiple = DistanceKernels::kColumnMultiple;
  const int64_t b_stride = (problem.columns + kMultiple - 1) / kMultiple * kMultiple;
  Vector sums[kRows][2] = {};
  for (int64_t k = 0; k < problem.depth; ++k) {
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half) {
      Vector b;
      __builtin_memcpy(&b, problem.b + k * b_stride + column + half * kWidth, sizeof b);
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i)
        sums[i][half] = AddSquare(b - problem.a[(row + i) * problem.depth + k], sums[i][half]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < kRows; ++i) {
    const Vector results[2] = {sums[i][0], sums[i][1]};
    Real* y = problem.y + (row + i) * problem.columns + column;
    if (column + 2 * kWidth <= problem.columns) {
      __builtin_memcpy(y, results, sizeof results);
    } else {
      __builtin_memcpy(y, results, (problem.columns - column) * sizeof(Real));
    }
  }
}

template <class Vector, class Real>
void SquaredDistances(const DistanceProblem<Real>& problem) {
  for (int64_t column = 0; column < problem.columns; column += 2 * sizeof(Vector) / sizeof(Real)) {
    int64_t row = 0;
    for (; row + 4 <= problem.rows; row += 4) Tile<Vector, 4>(problem, row, column);
    for (; row < problem.rows; ++row) Tile<Vector, 1>(problem, row, column);
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const DistanceKernels& CompiledFor<DistanceKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr DistanceKernels kFamily = {SquaredDistances<Vec, float>, SquaredDistances<DoubleVec, double>};
  return kFamily;
}

}  // namespace ortolan
