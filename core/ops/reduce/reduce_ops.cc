#include <algorithm>
#include <numeric>

#include "ops/math/elementwise.h"
#include "ops/reduce/reduce.h"

namespace ortolan {

Reduce::Reduce(const Attributes& attributes, Fold fold, Reduction::Finish finish)
    : fold(fold),
      finish(finish),
      keeps_axes(attributes.Flag("keepdims", true)),
      no_axes_means_none(attributes.Flag("noop_with_empty_axes")),
      widens(attributes.Flag("ortolan_widens")) {}

bool Reduce::Lower(Patch& patch) {
  return patch.UpgradeAttributesToInputs(patch.root().op == "ReduceSum" ? 13 : 18, {"axes"});
}

void Reduce::Infer(Shapes& io) const {
  io.Out(0).type = widens && IsHalfFloat(io.Type(0)) ? DataType::kFloat32 : io.Type(0);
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

void Reduce::Propagate(Shapes& io) const {
  if (fold != Fold::kProduct || io.Type(0) != DataType::kInt64 || !io.HasContents(0)) return;
  if (!io.Out(0).shape || Product(*io.Out(0).shape) != 1) return;
  try {
    io.SetContents(0, {Product(io.Contents(0))});
  } catch (const Error&) {
    return;  // Dim arithmetic throws on overflow, whereas a run wraps around.
  }
}

void Reduce::Run(Call& call) const {
  const Tensor& x = call.In(0);
  const DataType type = x.type();
  if (x.size() == 0 && !IsFloat(type) && ComputeType(type) != type && (fold == Fold::kMax || fold == Fold::kMin)) {
    // The limits of the wider type would wrap around to other values.
    const int64_t levels = int64_t{1} << TraitsOf(type).bits, lowest = IsSigned(type) ? -levels / 2 : 0;
    const Tensor limit = Tensor::Scalar(fold == Fold::kMax ? lowest : lowest + levels - 1);
    return call.Set(0, Converted(call.context(), limit.BroadcastTo(call.OutShape(0)), type));
  }
  const Shape axes = AxesOf(call.Has(1) ? ToIntegers(call.In(1)) : std::vector<int64_t>(), x.rank());
  const Reduction reduction = {fold, finish, ComputeType(type), call.OutType(0)};
  call.Set(0, Reduced(call.context(), x, axes, reduction).ViewAs(call.OutShape(0)));
}

DataType Reduce::ComputeType(DataType type) const {
  if (IsFloat(type) || finish == Reduction::kAsItIs) return ComputedAs(type);
  if (finish != Reduction::kMean) return DataType::kFloat64;
  return IsSigned(type) ? DataType::kInt64 : DataType::kUint64;
}

Shape Reduce::AxesOf(std::span<const int64_t> given, int64_t rank) const {
  Shape axes(given.empty() && !no_axes_means_none ? rank : 0);
  std::iota(axes.begin(), axes.end(), 0);
  for (const int64_t axis : given) {
    if (std::ranges::find(axes, NormalizeAxis(axis, rank)) == axes.end()) axes.push_back(NormalizeAxis(axis, rank));
  }
  return axes;
}

Dims Reduce::Without(const Dims& shape, const Shape& axes) const {
  Dims rest;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool folded = std::ranges::find(axes, axis) != axes.end();
    if (!folded || keeps_axes) rest.push_back(folded ? 1 : shape[axis]);
  }
  return rest;
}

Operators ReduceOps() {
  static constexpr Traits kTraits = {.inputs = {1, 2}, .strided = 1, .halves = Halves::kReduces};
  static constexpr Operator kOperators[] = {
      Define<Reduce, Fold::kSum>("ReduceSum", kTraits),
      Define<Reduce, Fold::kSum, Reduction::kMean>("ReduceMean", kTraits),
      Define<Reduce, Fold::kSum, Reduction::kLog>("ReduceLogSum", kTraits),
      Define<Reduce, Fold::kSum, Reduction::kLogOfExponentials>("ReduceLogSumExp", kTraits),
      Define<Reduce, Fold::kSumOfMagnitudes>("ReduceL1", kTraits),
      Define<Reduce, Fold::kSumOfSquares>("ReduceSumSquare", kTraits),
      Define<Reduce, Fold::kSumOfSquares, Reduction::kRoot>("ReduceL2", kTraits),
      Define<Reduce, Fold::kProduct>("ReduceProd", kTraits),
      Define<Reduce, Fold::kMax>("ReduceMax", kTraits),
      Define<Reduce, Fold::kMin>("ReduceMin", kTraits),
  };
  return kOperators;
}

}  // namespace ortolan
