#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/vector_math.h"
#include "ops/math/elementwise.h"
#include "ops/reduce/fold.h"

namespace ortolan {
namespace {

// Changes the elements of a tensor that has no gaps.
template <class T, class Function>
void Update(const Context& context, Tensor& tensor, Function function) {
  T* values = tensor.data<T>();
  context.ParallelFor(tensor.size(), 2, [&](Chunk chunk) {
    std::transform(values + chunk.begin, values + chunk.end, values + chunk.begin, function);
  });
}

// Taking the largest element out first keeps the exponentials in range.
template <class T>
Tensor LogSumExp(const Context& context, const Tensor& x, const Shape& axes) {
  constexpr DataType kType = TypeOf<T>();
  Tensor shift = Folded(context, x, axes, Fold::kMax), powers(kType, x.shape(), context.memory());
  Update<T>(context, shift, [](T most) { return std::isfinite(most) ? most : 0; });
  MapElements(context, {&x, &shift}, powers, {{kType, kType}, kType, 2}, [](const Stretch& stretch) {
    T* y = stretch.Out<T>();
    for (int64_t i = 0; i < stretch.count; ++i) y[i] = stretch.In<T>(0)[i] - stretch.In<T>(1)[i];
    if constexpr (std::is_same_v<T, float>) {
      Kernels<VectorMath>().activate({Activation::kExp}, y, y, stretch.count);
    } else {
      for (int64_t i = 0; i < stretch.count; ++i) y[i] = std::exp(y[i]);
    }
  });
  Tensor y = Folded(context, powers, axes, Fold::kSum);
  MapElements(context, {&y, &shift}, y, {{kType, kType}, kType, 15}, [](const Stretch& stretch) {
    for (int64_t i = 0; i < stretch.count; ++i)
      stretch.Out<T>()[i] = std::log(stretch.In<T>(0)[i]) + stretch.In<T>(1)[i];
  });
  return y;
}

struct Reduce {
  // What becomes of the fold's result.
  enum Finish : uint8_t { kAsItIs, kMean, kRoot, kLog, kLogOfExponentials };

  Fold fold;
  Finish finish;
  bool keeps_axes, no_axes_means_none;

  Reduce(const Attributes& attributes, Fold fold, Finish finish = kAsItIs)
      : fold(fold),
        finish(finish),
        keeps_axes(attributes.Flag("keepdims", true)),
        no_axes_means_none(attributes.Flag("noop_with_empty_axes")) {}

  static bool Lower(Patch& patch) {
    return patch.UpgradeAttributesToInputs(patch.root().op == "ReduceSum" ? 13 : 18, {"axes"});
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    if (io.Type(0) != DataType::kBool || (fold != Fold::kMax && fold != Fold::kMin)) Numbers(io.Type(0));
    const Dims& shape = io.Shape(0);
    if (keeps_axes && io.Has(1) && !(io.HasContents(1) && ToShape(io.Contents(1)))) {
      // The rank is known even where the axes are not.
      for (Dim& size : io.Out(0).shape.emplace(shape)) size = Dim::UnknownSize();
    }
    std::vector<int64_t> given;
    if (io.Has(1) && (io.In(1).shape != Dims{0})) given = io.Ints(1);
    io.Out(0).shape = Without(shape, AxesOf(given, io.Rank(0)));
  }

  void Propagate(Shapes& io) const {
    if (fold != Fold::kProduct || io.Type(0) != DataType::kInt64 || !io.HasContents(0)) return;
    if (!io.Out(0).shape || Product(*io.Out(0).shape) != 1) return;
    try {
      io.SetContents(0, {Product(io.Contents(0))});
    } catch (const Error&) {
      return;  // A Dim refuses to overflow, where a run wraps around.
    }
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const DataType type = call.In(0).type();
    const Tensor x = Converted(context, call.In(0), ComputeType(type));
    const Shape axes = AxesOf(call.Has(1) ? ToIntegers(call.In(1)) : std::vector<int64_t>(), x.rank());
    Tensor y;
    if (x.size() == 0 && !IsFloat(type) && x.type() != type && (fold == Fold::kMax || fold == Fold::kMin)) {
      // The limits of the wider type would wrap around to other values.
      const int64_t levels = int64_t{1} << TraitsOf(type).bits, lowest = IsSigned(type) ? -levels / 2 : 0;
      y = Tensor::Scalar(fold == Fold::kMax ? lowest : lowest + levels - 1).BroadcastTo(call.OutShape(0));
    } else if (finish == kLogOfExponentials) {
      Dispatch<float, double>(x.type(), [&]<class T> { y = LogSumExp<T>(context, x, axes); });
    } else {
      y = Folded(context, x, axes, fold);
      if (finish != kAsItIs) DispatchComputed(y.type(), [&]<class T> { Complete<T>(context, y, x.size() / y.size()); });
    }
    call.Set(0, Converted(context, y.ViewAs(call.OutShape(0)), type));
  }

  DataType ComputeType(DataType type) const {
    if (IsFloat(type) || finish == kAsItIs) return ComputedAs(type);
    if (finish != kMean) return DataType::kFloat64;
    return IsSigned(type) ? DataType::kInt64 : DataType::kUint64;
  }

  template <class T>
  void Complete(const Context& context, Tensor& y, int64_t count) const {
    if constexpr (std::is_floating_point_v<T>) {
      if (finish == kRoot) return Update<T>(context, y, [](T sum) { return std::sqrt(sum); });
      if (finish == kLog) return Update<T>(context, y, [](T sum) { return std::log(sum); });
    }
    // The mean of nothing is 0, as in onnxruntime.
    Update<T>(context, y, [divisor = static_cast<T>(std::max<int64_t>(count, 1))](T sum) { return sum / divisor; });
  }

  Shape AxesOf(std::span<const int64_t> given, int64_t rank) const {
    Shape axes(given.empty() && !no_axes_means_none ? rank : 0);
    std::iota(axes.begin(), axes.end(), 0);
    for (const int64_t axis : given) {
      if (std::ranges::find(axes, NormalizeAxis(axis, rank)) == axes.end()) axes.push_back(NormalizeAxis(axis, rank));
    }
    return axes;
  }

  Dims Without(const Dims& shape, const Shape& axes) const {
    Dims rest;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const bool folded = std::ranges::find(axes, axis) != axes.end();
      if (!folded || keeps_axes) rest.push_back(folded ? 1 : shape[axis]);
    }
    return rest;
  }
};

}  // namespace

Operators ReduceOps() {
  static constexpr Traits kTraits = {.inputs = {1, 2}, .strided = 1};
  static constexpr Operator kOperators[] = {
      Define<Reduce, Fold::kSum>("ReduceSum", kTraits),
      Define<Reduce, Fold::kSum, Reduce::kMean>("ReduceMean", kTraits),
      Define<Reduce, Fold::kSum, Reduce::kLog>("ReduceLogSum", kTraits),
      Define<Reduce, Fold::kSum, Reduce::kLogOfExponentials>("ReduceLogSumExp", kTraits),
      Define<Reduce, Fold::kSumOfMagnitudes>("ReduceL1", kTraits),
      Define<Reduce, Fold::kSumOfSquares>("ReduceSumSquare", kTraits),
      Define<Reduce, Fold::kSumOfSquares, Reduce::kRoot>("ReduceL2", kTraits),
      Define<Reduce, Fold::kProduct>("ReduceProd", kTraits),
      Define<Reduce, Fold::kMax>("ReduceMax", kTraits),
      Define<Reduce, Fold::kMin>("ReduceMin", kTraits),
  };
  return kOperators;
}

}  // namespace ortolan
