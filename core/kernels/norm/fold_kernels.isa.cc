#include "kernels/norm/fold_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Calls body(identity, term, join). The functions take numbers, or vectors of either precision.
template <class Body>
void WithFold(Fold fold, Body body) {
  constexpr auto kItself = [](auto x) { return x; };
  constexpr auto kAdd = [](auto a, auto b) { return a + b; };
  switch (fold) {
    case Fold::kSum: return body(0, kItself, kAdd);
    case Fold::kSumOfMagnitudes: return body(0, [](auto x) { return Max(x, -x); }, kAdd);
    case Fold::kSumOfSquares: return body(0, [](auto x) { return x * x; }, kAdd);
    case Fold::kProduct: return body(1, kItself, [](auto a, auto b) { return a * b; });
    case Fold::kMax: return body(-kInfinity, kItself, [](auto a, auto b) { return b <= kInfinity ? Max(a, b) : b; });
    case Fold::kMin: return body(kInfinity, kItself, [](auto a, auto b) { return b <= kInfinity ? Min(a, b) : b; });
  }
}

void FoldRowsOfDoubles(Fold fold, const double* x, int64_t rows, int64_t columns, double* y) {
  using DoubleVec = double __attribute__((vector_size(sizeof(Vec))));
  constexpr int kWidth = kLanes / 2, kChains = 4;
  WithFold(fold, [=](double identity, auto term, auto join) {
    for (int64_t row = 0; row < rows; ++row) {
      const double *next = x + row * columns, *end = next + columns;
      double result = identity;
      if (columns >= kChains * kWidth) {
        DoubleVec parts[kChains];
        for (DoubleVec& part : parts) part = identity - DoubleVec{};
        while (end - next >= kChains * kWidth) {
#pragma GCC unroll 4
          for (int chain = 0; chain < kChains; ++chain, next += kWidth) {
            parts[chain] = join(parts[chain], term((DoubleVec)Load(reinterpret_cast<const float*>(next))));
          }
        }
        const DoubleVec all = join(join(parts[0], parts[1]), join(parts[2], parts[3]));
        for (int lane = 0; lane < kWidth; ++lane) result = join(result, all[lane]);
      }
      for (; next != end; ++next) result = join(result, term(*next));
      y[row] = result;
    }
  });
}

void FoldRows(Fold fold, const float* x, int64_t rows, int64_t columns, float* y) {
  // Crossing the lanes of a vector takes longer than folding this many numbers one by one.
  constexpr int64_t kFewColumns = 4;
  WithFold(fold, [=](float identity, auto term, auto join) {
    if (columns <= kFewColumns) {
      for (int64_t row = 0; row < rows; ++row) {
        float result = identity;
        for (int64_t i = 0; i < kFewColumns; ++i)
          result = i < columns ? join(result, term(x[row * columns + i])) : result;
        y[row] = result;
      }
      return;
    }
    for (int64_t row = 0; row < rows; ++row) {
      const auto element = [&](auto piece) { return term(piece.Read(x + row * columns)); };
      y[row] = FoldLanes(FoldPieces(0, columns, identity, element, join), join)[0];
    }
  });
}

void FoldColumns(Fold fold, const float* x, int64_t rows, int64_t columns, int64_t row_stride, float* y) {
  // The hardware prefetcher follows only a few long rows at once, so those are read in bands of kGroup. Short rows form
  // one stream and are read in a single band. Either way, a column is summed in the same groups of rows, so its result
  // does not depend on the number of columns.
  constexpr int64_t kGroup = 8;
  const int64_t band = row_stride <= 2 * kLanes ? rows : kGroup;
  WithFold(fold, [=](float identity, auto term, auto join) {
    for (int64_t first = 0; first < rows; first += band) {
      const int64_t last = Min(rows, first + band);
      ForEachPiece(columns, [&](auto piece) {
        Vec result = first == 0 ? Splat(identity) : piece.Read(y);
        for (int64_t top = first; top < last; top += kGroup) {
          Vec group = Splat(identity);
          const float* row = x + top * row_stride;
#pragma GCC unroll 8
          for (int i = 0; i < kGroup; ++i) {
            if (top + i < last) group = join(group, term(piece.Read(row + i * row_stride)));
          }
          result = join(result, group);
        }
        piece.Write(y, result);
      });
    }
  });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const FoldKernels& CompiledFor<FoldKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr FoldKernels kFamily = {FoldRows, FoldRowsOfDoubles, FoldColumns};
  return kFamily;
}

}  // namespace ortolan
