#include "ops/reduce/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// A long axis is folded in segments, and then their results are. That shares it among threads, and keeps the rounding
// error of a sum from growing with its length.
constexpr int64_t kSegmentElements = 4096, kLeastSegmentRows = 128;
// The running results of this many columns stay in the first-level cache.
constexpr int64_t kColumnBlock = 1024;

template <class T>
T IdentityOf(Fold fold) {
  using Limits = std::numeric_limits<T>;
  if (fold == Fold::kMax) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if (fold == Fold::kMin) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return fold == Fold::kProduct ? 1 : 0;
}

// Calls `body` with the function that takes one more element into a running result.
template <class T, class Body>
void WithStep(Fold fold, Body body) {
  using Number = Wrapping<T>;
  switch (fold) {
    case Fold::kSum: return body([](Number sum, Number x) -> T { return sum + x; });
    case Fold::kSumOfMagnitudes: return body([](Number sum, T x) -> T { return x < T{} ? sum - x : sum + x; });
    case Fold::kSumOfSquares: return body([](Number sum, Number x) -> T { return sum + x * x; });
    case Fold::kProduct: return body([](Number product, Number x) -> T { return product * x; });
    case Fold::kMax: return body([](T most, T x) { return ((x > most) | std::isnan(x)) ? x : most; });
    case Fold::kMin: return body([](T least, T x) { return ((x < least) | std::isnan(x)) ? x : least; });
  }
}

// How the results of parts combine.
Fold Joining(Fold fold) { return fold == Fold::kSumOfMagnitudes || fold == Fold::kSumOfSquares ? Fold::kSum : fold; }

// What FoldKernels does, for any type. Without a row stride, each row is folded; with one, each column.
template <class T>
void FoldMatrix(Fold fold, const void* source, int64_t rows, int64_t columns, int64_t row_stride, void* destination) {
  const T* x = static_cast<const T*>(source);
  T* __restrict y = static_cast<T*>(destination);
  if constexpr (std::is_same_v<T, float>) {
    if (row_stride == 0) return Kernels<FoldKernels>().rows(fold, x, rows, columns, y);
    Kernels<FoldKernels>().columns(fold, x, rows, columns, row_stride, y);
  } else if (row_stride != 0) {
    std::fill_n(y, columns, IdentityOf<T>(fold));
    WithStep<T>(fold, [&](auto step) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t i = 0; i < columns; ++i) y[i] = step(y[i], x[row * row_stride + i]);
      }
    });
  } else if constexpr (std::is_same_v<T, double>) {
    Kernels<FoldKernels>().rows_of_doubles(fold, x, rows, columns, y);
  } else {
    WithStep<T>(fold, [&](auto step) {
      for (int64_t row = 0; row < rows; ++row) {
        y[row] = std::accumulate(x + row * columns, x + (row + 1) * columns, IdentityOf<T>(fold), step);
      }
    });
  }
}

// Folds the middle axis of elements that lie as a dense [outer, length, inner].
Tensor FoldMiddle(const Context& context, const Tensor& x, int64_t outer, int64_t length, int64_t inner, Fold fold) {
  const int64_t segment = std::min(length, std::max(kLeastSegmentRows, kSegmentElements / inner));
  const int64_t segments = CeilDivide(length, segment), blocks = CeilDivide(inner, kColumnBlock);
  const size_t size = SizeOf(x.type());
  const double cycles = static_cast<double>(segment * std::min(inner, kColumnBlock)) * (size == 4 ? 0.2 : 1) + 8;
  auto* fold_matrix = FoldMatrix<float>;
  DispatchComputed(x.type(), [&]<class T> { fold_matrix = FoldMatrix<T>; });

  Tensor y(x.type(), {outer, segments, inner}, context.memory());
  context.ParallelFor(outer * segments * blocks, cycles, [&](Chunk chunk) {
    if (inner == 1 && segments == 1) {
      return fold_matrix(fold, x.raw() + chunk.begin * length * size, chunk.size(), length, 0,
                         y.raw() + chunk.begin * size);
    }
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t part = item / blocks, column = item % blocks * kColumnBlock;
      const int64_t first = part % segments * segment, count = std::min(segment, length - first);
      const std::byte* from = x.raw() + ((part / segments * length + first) * inner + column) * size;
      std::byte* to = y.raw() + (part * inner + column) * size;
      if (inner == 1) {
        fold_matrix(fold, from, 1, count, 0, to);
      } else {
        fold_matrix(fold, from, count, std::min(kColumnBlock, inner - column), inner, to);
      }
    }
  });
  return segments == 1 ? y : FoldMiddle(context, y, outer, segments, inner, Joining(fold));
}

}  // namespace

Tensor Folded(const Context& context, const Tensor& x, const Shape& axes, Fold fold) {
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  if (x.size() == 0) {
    Tensor y(x.type(), shape, context.memory());
    DispatchComputed(x.type(), [&]<class T> { Copy(context, Tensor::Scalar(IdentityOf<T>(fold)), y); });
    return y;
  }
  const std::optional<Shape> order = x.DenseOrder();
  if (!order) return Folded(context, Dense(context, x), axes, fold);

  // Each run of neighbours in memory is one pass, from the innermost out.
  Tensor y;
  int64_t inner = 1;
  for (int64_t place = x.rank(); place > 0;) {
    int64_t length = 1;
    for (; place > 0 && shape[(*order)[place - 1]] == 1; --place) length *= x.shape()[(*order)[place - 1]];
    if (length > 1) {
      const Tensor& rest = y ? y : x;
      y = FoldMiddle(context, rest, rest.size() / (length * inner), length, inner, y ? Joining(fold) : fold);
    }
    if (place > 0) inner *= shape[(*order)[--place]];
  }
  if (!y) y = FoldMiddle(context, x, 1, 1, x.size(), fold);
  return y.Strided(shape, DenseStrides(shape, *order));
}

}  // namespace ortolan
