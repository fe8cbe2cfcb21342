#include "kernels/fold_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Calls body(identity, term, join).
template <class Body>
void WithFold(Fold fold, Body body) {
  constexpr auto kItself = [](Vec x) { return x; };
  constexpr auto kAdd = [](Vec a, Vec b) { return a + b; };
  switch (fold) {
    case Fold::kSum: return body(0, kItself, kAdd);
    case Fold::kSumOfMagnitudes: return body(0, [](Vec x) { return Abs(x); }, kAdd);
    case Fold::kSumOfSquares: return body(0, [](Vec x) { return x * x; }, kAdd);
    case Fold::kProduct: return body(1, kItself, [](Vec a, Vec b) { return a * b; });
    case Fold::kMax: return body(-kInfinity, kItself, [](Vec a, Vec b) { return b <= kInfinity ? Max(a, b) : b; });
    case Fold::kMin: return body(kInfinity, kItself, [](Vec a, Vec b) { return b <= kInfinity ? Min(a, b) : b; });
  }
}

void FoldRows(Fold fold, const float* x, int64_t rows, int64_t columns, float* y) {
  WithFold(fold, [=](float identity, auto term, auto join) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto element = [&](auto piece) { return term(piece.Read(x + row * columns)); };
      y[row] = FoldLanes(FoldPieces(0, columns, identity, element, join), join)[0];
    }
  });
}

void FoldColumns(Fold fold, const float* x, int64_t rows, int64_t columns, int64_t row_stride, float* y) {
  // The prefetcher follows only a few long rows at once. Short ones are one stream, and their results stay in
  // registers.
  const int64_t band = row_stride <= 2 * kLanes ? rows : 8;
  WithFold(fold, [=](float identity, auto term, auto join) {
    for (int64_t first = 0; first < rows; first += band) {
      const int64_t last = Min(rows, first + band);
      ForEachPiece(columns, [&](auto piece) {
        Vec even = first == 0 ? Splat(identity) : piece.Read(y), odd = Splat(identity);
        int64_t row = first;
        for (; row + 1 < last; row += 2) {
          even = join(even, term(piece.Read(x + row * row_stride)));
          odd = join(odd, term(piece.Read(x + (row + 1) * row_stride)));
        }
        if (row < last) even = join(even, term(piece.Read(x + row * row_stride)));
        piece.Write(y, join(even, odd));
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
  static constexpr FoldKernels kFamily = {FoldRows, FoldColumns};
  return kFamily;
}

}  // namespace ortolan
