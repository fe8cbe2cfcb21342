#include "ops/common/family.h"
#include "ops/shape/layout.h"
#include "ops/shape/padding.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

void RunPadding(Call& call, const Shape& shifts, PadMode mode, const Tensor& value) {
  const auto copy = [&](const Tensor& from, const Tensor& to) {
    from ? Copy(call.context(), from, to) : Zero(call.context(), to);
  };
  PadInto(copy, call.In(0), call.Name(0), shifts, mode, value, call.OutInOrder(0, MemoryOrder(call.In(0))));
}

struct Pad {
  PadMode mode;

  explicit Pad(const Attributes& attributes) : mode(PadModeOf(attributes)) {}

  static constexpr std::string_view kMakes = "CastLike";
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
    const Shape shifts = PadShifts(call.In(0).rank(), call.In(1), call.Has(3) ? call.In(3) : Tensor());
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
    RunPadding(call, shifts, PadMode::kConstant, Tensor());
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
