#include "ops/reduce/fold.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/vector_math.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// A long axis is reduced in segments, and then the segments' results are reduced. That lets threads share it, and keeps
// a sum's rounding error from growing with its length.
constexpr int64_t kSegmentElements = 4096, kSegmentRows = 128;
// The running results of this many columns stay in the first-level cache.
constexpr int64_t kColumnBlock = 1024;
// A converted segment of this many stays in the second-level cache.
constexpr int64_t kConvertedColumnBlock = 512;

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

// Overwrites the dense `x`. Taking the largest element out first keeps the exponentials in range.
template <class T>
void FoldExponentials(T* x, int64_t rows, int64_t columns, bool by_rows, T* shifts, T* y) {
  [[maybe_unused]] const VectorMath& math = Kernels<VectorMath>();
  const int64_t row_stride = by_rows ? 0 : columns, results = by_rows ? rows : columns;
  FoldMatrix<T>(Fold::kMax, x, rows, columns, row_stride, shifts);
  std::replace_if(shifts, shifts + results, [](T most) { return !std::isfinite(most); }, 0);
  for (int64_t row = 0; row < rows; ++row) {
    T* line = x + row * columns;
    if constexpr (std::is_same_v<T, float>) {
      math.combine(ScalarOp::kSubtract, line, 1, shifts + (by_rows ? row : 0), by_rows ? 0 : 1, line, columns);
    } else {
      for (int64_t i = 0; i < columns; ++i) line[i] -= shifts[by_rows ? row : i];
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    math.activate({ScalarOp::kExp}, x, x, rows * columns);
  } else {
    for (int64_t i = 0; i < rows * columns; ++i) x[i] = std::exp(x[i]);
  }
  FoldMatrix<T>(Fold::kSum, x, rows, columns, row_stride, y);
  for (int64_t i = 0; i < results; ++i) y[i] = std::log(y[i]) + shifts[i];
}

// Applies the final step, such as a mean's division, to results that each combine `terms` elements.
template <class T>
void FinishResults(Reduction::Finish finish, int64_t terms, void* results, int64_t count) {
  const std::span<T> values(static_cast<T*>(results), count);
  if (finish == Reduction::kMean) {
    // The mean of nothing is 0, as in onnxruntime.
    for (T& value : values) value /= static_cast<T>(std::max<int64_t>(terms, 1));
  } else if constexpr (std::is_floating_point_v<T>) {
    if (finish == Reduction::kRoot)
      std::ranges::transform(values, values.begin(), [](T sum) { return std::sqrt(sum); });
    if (finish == Reduction::kLog) std::ranges::transform(values, values.begin(), [](T sum) { return std::log(sum); });
  }
}

// What a pass reads: the dense memory of a tensor, or computed elements.
struct FoldSource {
  DataType type;
  int64_t size;
  const std::byte* data = nullptr;
  const ComputedElements* computed = nullptr;

  static FoldSource Of(const Tensor& x) { return {x.type(), x.size(), x.raw()}; }
};

// One pass over the elements, or over the results of the pass before.
class FoldPass {
 public:
  FoldPass(const Reduction& reduction, int64_t terms) : reduction_(reduction), terms_(terms) {
    DispatchComputed(reduction.computed, [&]<class T> {
      fold_matrix_ = FoldMatrix<T>;
      finish_ = FinishResults<T>;
    });
  }

  FoldPass Next() const {
    return {{Joining(reduction_.fold), reduction_.finish, reduction_.computed, reduction_.result}, terms_};
  }

  // Folds the middle axis of elements that lie as a dense [outer, length, inner]. The `last` gives finished results.
  Tensor FoldMiddle(const Context& context, const FoldSource& x, int64_t length, int64_t inner, bool last) const {
    const bool copies =
        x.computed != nullptr || x.type != reduction_.computed || reduction_.finish == Reduction::kLogOfExponentials;
    const int64_t segment = std::min(length, inner == 1 ? kSegmentElements : kSegmentRows);
    const int64_t segments = CeilDivide(length, segment), outer = x.size / (length * inner);
    // Whole rows that lie end to end are folded many at a time.
    const bool whole_rows = inner == 1 && segments == 1, finishes = last && segments == 1;
    const int64_t width = whole_rows ? std::min(outer, kSegmentElements / length)
                                     : std::min(inner, copies ? kConvertedColumnBlock : kColumnBlock);
    const int64_t blocks = CeilDivide(inner, width),
                  items = whole_rows ? CeilDivide(outer, width) : outer * segments * blocks;

    Tensor y(finishes ? reduction_.result : reduction_.computed, {outer, segments, inner}, context.memory());
    const auto size = static_cast<int64_t>(SizeOf(reduction_.computed));
    const bool converts = y.type() != reduction_.computed;
    const Scratch<std::byte> scratch(context, copies || converts ? (segment + 2) * width * size : 0, context.threads());
    const double per_element = x.computed != nullptr ? x.computed->cycles + 0.2 : size == 4 && !copies ? 0.2 : 1;
    const double cycles =
        static_cast<double>(segment * width) * per_element + 8.0 * static_cast<double>(whole_rows ? width : 1);
    context.ParallelFor(items, cycles, [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t part = whole_rows ? item * width : item / blocks, column = whole_rows ? 0 : item % blocks * width;
        const int64_t first = part % segments * segment, count = std::min(segment, length - first);
        const int64_t results = std::min(width, whole_rows ? outer - part : inner - column);
        const int64_t from = (part / segments * length + first) * inner + column;
        std::byte* to = y.raw() + (part * inner + column) * SizeOf(y.type());
        std::byte* sums = converts ? scratch.data(chunk.thread) : to;
        const Block block = inner == 1 ? Block{from, results, count, 0} : Block{from, count, results, inner};
        if (copies) {
          FoldCopy(x, block, chunk.thread, scratch.data(chunk.thread) + width * size, sums);
        } else {
          fold_matrix_(reduction_.fold, x.data + from * size, block.rows, block.columns, block.row_stride, sums);
        }
        if (finishes) finish_(reduction_.finish, terms_, sums, results);
        if (converts) ConvertRun(reduction_.computed, sums, y.type(), to, results);
      }
    });
    return segments == 1 ? y : Next().FoldMiddle(context, FoldSource::Of(y), segments, inner, last);
  }

 private:
  // As FoldMatrix takes it.
  struct Block {
    int64_t first, rows, columns, row_stride;
  };

  // `scratch` has room for the block and for its results.
  void FoldCopy(const FoldSource& x, const Block& block, int thread, std::byte* scratch, std::byte* y) const {
    const DataType computed = reduction_.computed;
    const bool by_rows = block.row_stride == 0;
    const int64_t count = block.rows * block.columns;
    const int64_t runs = by_rows || block.row_stride == block.columns ? 1 : block.rows, run = count / runs;
    for (int64_t i = 0; i < runs; ++i) {
      const int64_t first = block.first + i * block.row_stride;
      std::byte* to = scratch + i * run * SizeOf(computed);
      if (x.computed != nullptr) {
        x.computed->compute(thread, first, run, reinterpret_cast<float*>(to));
      } else {
        ConvertRun(x.type, x.data + first * SizeOf(x.type), computed, to, run);
      }
    }
    if (reduction_.finish != Reduction::kLogOfExponentials) {
      return fold_matrix_(reduction_.fold, scratch, block.rows, block.columns, by_rows ? 0 : block.columns, y);
    }
    Dispatch<float, double>(computed, [&]<class T> {
      T* copy = reinterpret_cast<T*>(scratch);
      FoldExponentials(copy, block.rows, block.columns, by_rows, copy + count, reinterpret_cast<T*>(y));
    });
  }

  Reduction reduction_;
  int64_t terms_;
  decltype(&FoldMatrix<float>) fold_matrix_ = nullptr;
  decltype(&FinishResults<float>) finish_ = nullptr;
};

Tensor ReducedFromNothing(const Context& context, const Shape& shape, const Reduction& reduction) {
  Tensor y(reduction.result, shape, context.memory());
  DispatchComputed(reduction.computed, [&]<class T> {
    T identity = IdentityOf<T>(reduction.fold);
    FinishResults<T>(reduction.finish == Reduction::kLogOfExponentials ? Reduction::kLog : reduction.finish, 0,
                     &identity, 1);
    Copy(context, Converted(context, Tensor::Scalar(identity), y.type()), y);
  });
  return y;
}

Shape WithOnesAt(Shape shape, const Shape& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

// Each group of reduced axes that are adjacent in memory takes one pass, from the innermost out.
Tensor ReducedInOrder(const Context& context, const FoldSource& x, const Shape& sizes, const Shape& order,
                      const Shape& axes, const Reduction& reduction) {
  const Shape shape = WithOnesAt(sizes, axes);
  const int64_t results = ElementCount(shape);
  const FoldPass pass(reduction, x.size / results);
  Tensor y;
  int64_t inner = 1;
  for (int64_t place = std::ssize(shape); place > 0;) {
    int64_t length = 1;
    for (; place > 0 && shape[order[place - 1]] == 1; --place) length *= sizes[order[place - 1]];
    if (length > 1) {
      const FoldSource rest = y ? FoldSource::Of(y) : x;
      y = (y ? pass.Next() : pass).FoldMiddle(context, rest, length, inner, rest.size / length == results);
    }
    if (place > 0) inner *= shape[order[--place]];
  }
  if (!y) y = pass.FoldMiddle(context, x, 1, x.size, true);
  return y.Strided(shape, DenseStrides(shape, order));
}

}  // namespace

Tensor Reduced(const Context& context, const Tensor& x, const Shape& axes, const Reduction& reduction) {
  if (x.size() == 0) return ReducedFromNothing(context, WithOnesAt(x.shape(), axes), reduction);
  const std::optional<Shape> order = x.DenseOrder();
  if (!order) return Reduced(context, Dense(context, x), axes, reduction);
  return ReducedInOrder(context, FoldSource::Of(x), x.shape(), *order, axes, reduction);
}

Tensor Reduced(const Context& context, const ComputedElements& x, const Shape& axes, const Reduction& reduction) {
  return ReducedInOrder(context, {DataType::kFloat32, ElementCount(x.shape), nullptr, &x}, x.shape, x.order, axes,
                        reduction);
}

Tensor Folded(const Context& context, const Tensor& x, const Shape& axes, Fold fold) {
  return Reduced(context, x, axes, {fold, Reduction::kAsItIs, ComputedAs(x.type()), ComputedAs(x.type())});
}

}  // namespace ortolan
