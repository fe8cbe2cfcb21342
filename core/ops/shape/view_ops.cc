// Operators that only change strides and offsets.

#include <algorithm>

#include "ops/common/family.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

struct Transpose {
  std::optional<std::vector<int64_t>> permutation;

  explicit Transpose(const Attributes& attributes) {
    if (attributes.Has("perm")) permutation = attributes.Ints("perm");
  }

  Shape Order(int64_t rank) const {
    if (permutation) return NormalizeAxes(*permutation, rank);
    Shape reversed;
    for (int64_t axis = rank; axis-- > 0;) reversed.push_back(axis);
    return reversed;
  }

  Tensor View(const Tensor& x) const { return x.Permuted(Order(x.rank())); }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    if (permutation && !io.In(0).shape) io.Out(0).shape = UnknownSizes(permutation->size());
    const Dims& input = io.Shape(0, permutation ? std::ssize(*permutation) : io.Rank(0));
    Dims shape;
    for (const int64_t axis : Order(io.Rank(0))) shape.push_back(input[axis]);
    io.Out(0).shape = std::move(shape);
  }

  void Propagate(Shapes& io) const {
    PropagateView(io, 0, [&](const Tensor& x) { return View(x); });
  }

  void Run(Call& call) const { call.Set(0, View(call.In(0))); }
};

struct Expand {
  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    io.Out(0).shape = Broadcast(io.Shape(0), SizeList(io, 1));
  }

  void Propagate(Shapes& io) const {
    if (const std::optional<Shape> shape = FollowedShape(io, 0)) {
      PropagateView(io, 0, [&](const Tensor& x) { return x.BroadcastTo(*shape); });
    }
  }

  void Run(Call& call) const { call.Set(0, call.In(0).BroadcastTo(call.OutShape(0))); }
};

// The place that a bound of a slice names on an axis, kept within `least` and `most`.
Dim Bound(const Dim& bound, const Dim& size, const Dim& least, const Dim& most) {
  if (bound.known() && bound.value() >= kMaxElements) return most;
  if (bound.known() && bound.value() < -kMaxElements) return Min(least, most);
  if (bound.NonNegative()) return Min(bound, most);
  // A negative bound counts from the end. Written so that it holds for a symbol of either sign.
  const Dim minus_one_if_negative = Max(Min(bound, 0), -1);
  return Min(Max(bound - minus_one_if_negative * size, least), most);
}

Dim FirstOfSlice(const Dim& size, const Dim& start, int64_t step) {
  return Bound(start, size, 0, step > 0 ? size : size - 1);
}

Dim SizeOfSlice(const Dim& size, const Dim& start, const Dim& end, int64_t step) {
  Require(step != 0, "a step cannot be 0");
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const Dim first = FirstOfSlice(size, start, step);
  // As in onnxruntime, the largest integer of either width means "all the way", in either direction.
  const bool open = end == INT32_MAX || end == INT64_MAX;
  if (step > 0) return CeilDivide(Max((open ? size : Bound(end, size, 0, size)) - first, 0), step);
  return CeilDivide(Max(first - (open ? -1 : Bound(end, size, -1, size - 1)), 0), -step);
}

struct Slice {
  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(10, {"starts", "ends", "axes"}); }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    Dims shape = io.Shape(0);
    const Dims starts = AxisList(io, 1), ends = AxisList(io, 2);
    const Dims steps = io.Has(4) ? AxisList(io, 4) : Dims(starts.size(), 1);
    const std::optional<Shape> axes = AxesOrFirst(io, 3, starts.size(), io.Rank(0));
    if (!axes) {
      io.Out(0).shape = UnknownSizes(shape.size());
      return;
    }
    Require(ends.size() == starts.size() && axes->size() == starts.size() && steps.size() == starts.size(),
            "the starts {}, ends {}, axes {} and steps {} differ in length", starts, ends, *axes, steps);
    for (size_t i = 0; i < starts.size(); ++i) {
      Dim& size = shape[(*axes)[i]];
      size = steps[i].known() ? SizeOfSlice(size, starts[i], ends[i], steps[i].value()) : Dim::UnknownSize();
    }
    io.Out(0).shape = std::move(shape);
  }

  // `list` gives the elements of an input, or none for one that is left out.
  static Tensor View(const Tensor& x, const Shape& shape, FunctionRef<std::vector<int64_t>(size_t)> list) {
    const std::vector<int64_t> starts = list(1), axes = list(3), steps = list(4);
    Shape strides = x.strides();
    int64_t offset = 0;
    for (size_t i = 0; i < starts.size(); ++i) {
      const size_t axis = axes.empty() ? i : NormalizeAxis(axes[i], x.rank());
      const int64_t step = steps.empty() ? 1 : steps[i];
      offset += FirstOfSlice(x.shape()[axis], starts[i], step).value() * strides[axis];
      if (shape[axis] > 1) strides[axis] *= step;
    }
    return x.Strided(shape, std::move(strides), offset);
  }

  void Propagate(Shapes& io) const {
    const auto list = [&](size_t input) { return io.Has(input) ? io.Ints(input) : std::vector<int64_t>(); };
    if (const std::optional<Shape> shape = FollowedShape(io, 0)) {
      PropagateView(io, 0, [&](const Tensor& x) { return View(x, *shape, list); });
    }
  }

  void Run(Call& call) const {
    const auto list = [&](size_t input) {
      return call.Has(input) ? ToIntegers(call.In(input)) : std::vector<int64_t>();
    };
    call.Set(0, View(call.In(0), call.OutShape(0), list));
  }
};

struct Split {
  int64_t axis;
  std::optional<int64_t> parts;

  explicit Split(const Attributes& attributes) : axis(attributes.Int("axis", 0)) {
    if (attributes.Has("num_outputs")) parts = attributes.Int("num_outputs");
  }

  static bool Lower(Patch& patch) { return patch.UpgradeAttributesToInputs(13, {"split"}); }

  Dims Sizes(Shapes& io, const Dim& whole) const {
    const auto count = static_cast<int64_t>(io.OutputCount());
    if (io.Has(1) && Product(io.Shape(1)) != 0) {
      Require(MayEqual(Product(io.Shape(1)), count), "needs a size for each of {} outputs, got {}", count, io.In(1));
      return io.Contents(1);
    }
    if (!parts) return Dims(count, FloorDivide(whole, count));
    Require(*parts == count, "num_outputs is {}, but there are {} outputs", *parts, count);
    Dims sizes(count, CeilDivide(whole, count));
    sizes.back() = whole - sizes.back() * (count - 1);
    return sizes;
  }

  void Infer(Shapes& io) const {
    for (size_t output = 0; output < io.OutputCount(); ++output) io.Out(output).type = io.In(0).type;
    Dims shape = io.Shape(0);
    Dim& size = shape[NormalizeAxis(axis, io.Rank(0))];
    const Dim whole = size;
    const Dims sizes = Sizes(io, whole);
    Dim sum;
    bool valid = true;
    for (const Dim& each : sizes) {
      sum = sum + each;
      valid &= MayBeAtLeast(each, 0);
    }
    Require(valid && MayEqual(sum, whole), "cannot split axis {} of {} into sizes {}", axis, io.In(0), sizes);
    for (size_t output = 0; output < sizes.size(); ++output) {
      size = sizes[output];
      io.Out(output).shape = shape;
    }
  }

  void Propagate(Shapes& io) const {
    if (!io.HasContents(0)) return;
    const Dims sizes = Sizes(io, io.Shape(0)[NormalizeAxis(axis, io.Rank(0))]);
    int64_t start = 0;
    for (size_t output = 0; output < sizes.size(); ++output) {
      const int64_t size = io.Known(sizes[output]);
      PropagateView(io, output, [&](const Tensor& x) { return x.Sliced(axis, start, size); });
      start += size;
    }
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    int64_t start = 0;
    for (size_t output = 0; output < call.OutputCount(); ++output) {
      const int64_t size = call.OutShape(output)[NormalizeAxis(axis, x.rank())];
      call.Set(output, x.Sliced(axis, start, size));
      start += size;
    }
  }
};

}  // namespace

Operators ViewOps() {
  static constexpr Operator kOperators[] = {
      Define<Transpose>("Transpose", {.strided = 1, .view = true}),
      Define<Expand>("Expand", {.inputs = 2, .strided = 1, .view = true}),
      Define<Slice>("Slice", {.inputs = {3, 5}, .strided = 1, .view = true}),
      Define<Split>("Split", {.inputs = {1, 2}, .outputs = {1, Arity::kAny}, .strided = 1, .view = true}),
  };
  return kOperators;
}

}  // namespace ortolan
