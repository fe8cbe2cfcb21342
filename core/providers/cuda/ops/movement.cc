// Operators that view, copy or fill.

#include <algorithm>

#include "ops/shape/layout.h"
#include "ops/shape/padding.h"
#include "ops/shape/tiling.h"
#include "providers/cuda/kernels/indexing.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

struct Reshape : DeviceCode {
  void Run(Step& step) const override { step.Set(0, Reshaped(step.stream(), step.In(0), step.OutShape(0))); }
};

struct Concat : DeviceCode {
  int64_t axis;

  explicit Concat(const Node& node, int64_t usual_axis = 0) : axis(node.attributes.Int("axis", usual_axis)) {}

  void Run(Step& step) const override {
    SmallVector<const Tensor*> parts;
    for (size_t input = 0; input < step.InputCount(); ++input) parts.push_back(&step.In(input));
    const Tensor y = step.IsResult(0) ? step.Out(0) : step.OutInOrder(0, SharedOrder(parts));
    int64_t start = 0;
    for (const Tensor* part : parts) {
      if (part->dim(axis) > 0) Copy(step.stream(), *part, y.Sliced(axis, start, part->dim(axis)));
      start += part->dim(axis);
    }
  }
};

struct Tile : DeviceCode {
  void Run(Step& step) const override {
    const Tensor y = step.Out(0), repeated = Repeated(step.In(0), y.shape());
    Copy(step.stream(), repeated, y.ViewAs(repeated.shape()));
  }
};

struct Pad : DeviceCode {
  PadMode mode;

  explicit Pad(const Node& node) : mode(PadModeOf(node.attributes)) {}

  void Run(Step& step) const override {
    const Tensor& x = step.In(0);
    const Tensor value = step.Has(2) && step.In(2).size() == 1 ? step.In(2).ViewAs({}) : ScalarOfType(x.type(), 0);
    PadInto([&](const Tensor& from, const Tensor& to) { Copy(step.stream(), from, to); }, x, step.Name(0),
            PadShifts(x.rank(), step.In(1), step.Optional(3)), mode, value, step.OutInOrder(0, MemoryOrder(x)));
  }
};

struct ConstantOfShape : DeviceCode {
  Tensor value;

  explicit ConstantOfShape(const Node& node)
      : value(node.attributes.Has("value") ? node.attributes.TensorNamed("value") : Tensor::Scalar(0.0F)) {}

  void Run(Step& step) const override { Copy(step.stream(), value, step.Out(0)); }
};

struct Range : DeviceCode {
  void Run(Step& step) const override {
    Tensor y = step.Out(0);
    RangeProblem problem{.type = y.type(), .y = y.raw(), .count = y.size()};
    if (IsFloat(y.type())) {
      problem.start = ToDouble(step.In(0));
      problem.delta = ToDouble(step.In(2));
    } else {
      problem.integer_start = ToInteger(step.In(0));
      problem.integer_delta = ToInteger(step.In(2));
    }
    step.stream().Start(problem);
  }
};

struct Trilu : DeviceCode {
  bool upper;

  explicit Trilu(const Node& node) : upper(node.attributes.Flag("upper", true)) {}

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor& x = step.In(0);
    const int64_t diagonal = step.Has(1) ? std::clamp(ToInteger(step.In(1)), -kMaxElements, kMaxElements) : 0;
    const Tensor rows = WithNewAxis(CountTo(stream, x.dim(-2)), 1), columns = CountTo(stream, x.dim(-1));
    const Tensor edge = Map(stream, ScalarOp::kAdd, {rows, Tensor::Scalar(diagonal)});
    const Tensor kept = Map(stream, ScalarOp::kLessOrEqual, {upper ? edge : columns, upper ? columns : edge});
    MapInto(stream, {{ScalarOp::kSelect}}, {x, Tensor(), kept}, step.Out(0));
  }
};

}  // namespace

DeviceOperators MovementOperators() {
  constexpr Needs kRestOnHost = {.on_host = ~1U}, kAllOnHost = {.on_host = Needs::kAll};
  static constexpr DeviceOperator kOperators[] = {
      {"Identity", kRestOnHost},
      {"Transpose", kRestOnHost},
      {"Expand", kRestOnHost},
      {"Slice", kRestOnHost},
      {"Split", kRestOnHost},
      Implement<Reshape>("Reshape", kRestOnHost),
      Implement<Reshape>("Flatten", kRestOnHost),
      Implement<Reshape>("Squeeze", kRestOnHost),
      Implement<Reshape>("Unsqueeze", kRestOnHost),
      Implement<Concat>("Concat", {.as_arguments = Needs::kAll}),
      Implement<Concat, 2>("ortolan:Append"),
      Implement<Tile>("Tile", kRestOnHost),
      Implement<Pad>("Pad", {.on_host = 0b1010, .as_arguments = 0b100}),
      Implement<ConstantOfShape>("ConstantOfShape", kAllOnHost),
      Implement<Range>("Range", kAllOnHost),
      Implement<Trilu>("Trilu", kRestOnHost),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
