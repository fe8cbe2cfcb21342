#include <algorithm>

#include "ops/common/family.h"
#include "ops/shape/layout.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

enum class Mode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// One axis of a tensor, whose indices `begin` to `end` - 1 have their elements while the rest wait for theirs.
struct Borders {
  const Context& context;
  Tensor tensor;
  int64_t axis, begin, end;

  Tensor Before() const { return tensor.Sliced(axis, 0, begin); }
  Tensor After() const { return tensor.Sliced(axis, end, tensor.dim(axis) - end); }

  // Fills with zeros where there is no value.
  void Fill(const Tensor& value) const {
    for (const Tensor& border : {Before(), After()}) value ? Copy(context, value, border) : Zero(context, border);
  }

  void RepeatEdges() const {
    Copy(context, tensor.Sliced(axis, begin, 1), Before());
    Copy(context, tensor.Sliced(axis, end - 1, 1), After());
  }

  // Each copy takes whole periods of what is there already, so a wide border needs few of them.
  void Continue(bool mirrored) {
    const int64_t shared = mirrored ? 1 : 0, period = end - begin - shared;
    const auto reach = [&] { return (end - begin - shared) / period * period; };
    while (end < tensor.dim(axis)) {
      const int64_t count = std::min(reach(), tensor.dim(axis) - end);
      Copy(context, mirrored ? tensor.Sliced(axis, end - 2, count, -1) : tensor.Sliced(axis, end - reach(), count),
           tensor.Sliced(axis, end, count));
      end += count;
    }
    while (begin > 0) {
      const int64_t count = std::min(reach(), begin);
      Copy(context,
           mirrored ? tensor.Sliced(axis, begin + count, count, -1)
                    : tensor.Sliced(axis, begin + reach() - count, count),
           tensor.Sliced(axis, begin - count, count));
      begin -= count;
    }
  }
};

// Makes the output from input 0, moved by `shifts` along each axis. What falls outside is cut off.
void RunPadding(Call& call, const Shape& shifts, Mode mode, const Tensor& value) {
  const Context& context = call.context();
  Tensor kept = call.In(0);
  const Shape order = MemoryOrder(kept);
  const Tensor y = call.OutInOrder(0, order);
  Shape begins;
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    const int64_t begin = std::clamp<int64_t>(shifts[axis], 0, y.dim(axis));
    const int64_t end = std::clamp(shifts[axis] + kept.dim(axis), begin, y.dim(axis));
    kept = kept.Sliced(axis, begin - shifts[axis], end - begin);
    begins.push_back(begin);
  }
  Require(kept.size() > 0 || mode == Mode::kConstant, "no element of {} is left to pad with", call.Name(0));

  const auto middle = [&](const Shape& sizes) {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < y.rank(); ++axis)
      offset += sizes[axis] < y.dim(axis) ? begins[axis] * y.stride(axis) : 0;
    return y.Strided(sizes, y.strides(), offset);
  };
  Shape filled = kept.shape();
  Copy(context, kept, middle(filled));
  // From the innermost axis out, so that the borders with short runs are the smallest.
  for (size_t place = order.size(); place-- > 0;) {
    const int64_t axis = order[place], size = std::exchange(filled[axis], y.dim(axis));
    if (size == y.dim(axis)) continue;
    Borders borders{context, middle(filled), axis, begins[axis], begins[axis] + size};
    if (mode == Mode::kConstant) {
      borders.Fill(value);
    } else if (mode == Mode::kEdge || size == 1) {
      borders.RepeatEdges();
    } else {
      borders.Continue(mode == Mode::kReflect);
    }
  }
}

struct Pad {
  Mode mode;

  explicit Pad(const Attributes& attributes)
      : mode(attributes.Choice<Mode>("mode", "constant", {"constant", "reflect", "edge", "wrap"})) {}

  static bool Lower(Patch& patch) {
    if (patch.opset() >= 11) return false;
    const Attributes& old = patch.attributes();
    const Wire pads = patch.Constant(Tensor::Vector(old.Ints(old.Has("paddings") ? "paddings" : "pads")));
    const Wire value = old.Has("value") ? patch.Scalar(old.Float("value"), patch.In(0)) : Wire();
    return patch.Upgrade({patch.In(0), pads, value}, {{"mode", old.String("mode", "constant").c_str()}});
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    Dims shape = io.Shape(0);
    const Dims pads = AxisList(io, 1);
    const std::optional<Shape> axes = AxesOrFirst(io, 3, shape.size(), io.Rank(0));
    if (!axes) {
      io.Out(0).shape = UnknownSizes(shape.size());
      return;
    }
    Require(pads.size() == 2 * axes->size(), "needs two pads for each of {} axes, got {}", axes->size(), pads);
    for (const Dim& pad : pads) {
      Require(!pad.known() || (pad.value() >= -kMaxElements && pad.value() <= kMaxElements),
              "the pads {} are too large", pads);
    }
    for (size_t i = 0; i < axes->size(); ++i) {
      Dim& size = shape[(*axes)[i]];
      size = size + pads[i] + pads[axes->size() + i];
      Require(MayBeAtLeast(size, 0), "the pads {} remove more than {} has", pads, io.In(0));
    }
    io.Out(0).shape = std::move(shape);
    if (io.Has(2)) Require(MayBeAtLeast(1, Product(io.Shape(2))), "needs one value to pad with, got {}", io.In(2));
  }

  void Run(Call& call) const {
    const int64_t rank = call.In(0).rank();
    const std::vector<int64_t> pads = ToIntegers(call.In(1));
    const Shape axes = call.Has(3) ? NormalizeAxes(ToIntegers(call.In(3)), rank) : Shape();
    Shape shifts(rank, 0);
    for (size_t i = 0; i < pads.size() / 2; ++i) shifts[call.Has(3) ? axes[i] : i] = pads[i];
    RunPadding(call, shifts, mode, call.Has(2) && call.In(2).size() == 1 ? call.In(2).ViewAs({}) : Tensor());
  }
};

struct CenterCropPad {
  std::vector<int64_t> axes;

  explicit CenterCropPad(const Attributes& attributes) : axes(attributes.Ints("axes")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.In(0).type;
    Dims shape = io.Shape(0);
    const Dims sizes = SizeList(io, 1);
    const Shape changed = NormalizeAxes(axes, io.Rank(0));
    const size_t count = axes.empty() ? shape.size() : axes.size();
    Require(sizes.size() == count, "needs a size for each of {} axes, got {}", count, sizes);
    for (size_t i = 0; i < count; ++i) shape[axes.empty() ? i : changed[i]] = sizes[i];
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    Shape shifts = call.OutShape(0);
    for (size_t axis = 0; axis < shifts.size(); ++axis) shifts[axis] = (shifts[axis] - call.In(0).shape()[axis]) / 2;
    RunPadding(call, shifts, Mode::kConstant, Tensor());
  }
};

}  // namespace

Operators PadOps() {
  static constexpr Operator kOperators[] = {
      Define<Pad>("Pad", {.inputs = {2, 4}, .strided = 1}),
      Define<CenterCropPad>("CenterCropPad", {.inputs = 2, .strided = 1}),
  };
  return kOperators;
}

}  // namespace ortolan
