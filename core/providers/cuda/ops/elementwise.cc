#include <algorithm>
#include <cmath>

#include "ops/math/activation.h"
#include "ops/shape/layout.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

using Function = MapProblem::Function;
using Inputs = SmallVector<Tensor, MapProblem::kInputs>;

Inputs TakeInputs(Step& step) {
  Inputs inputs;
  for (size_t input = 0; input < step.InputCount(); ++input) inputs.push_back(step.Take(input));
  return inputs;
}

// The output keeps the layout of its first full-sized input, and if it can the memory of one.
void MapToOutput(Step& step, const MapProblem& problem, Operands inputs) {
  const auto is_full = [&](const Tensor& x) { return x.shape() == step.OutShape(0); };
  const auto spare = std::ranges::find_if(
      inputs, [&](const Tensor& x) { return is_full(x) && x.type() == step.OutType(0) && Writable(x); });
  const auto model = std::ranges::find_if(inputs, is_full);
  Tensor y;
  if (step.IsResult(0) || model == inputs.end()) {
    y = step.Out(0);
  } else if (spare != inputs.end()) {
    step.Set(0, y = *spare);
  } else {
    y = step.OutInOrder(0, MemoryOrder(*model));
  }
  MapInto(step.stream(), problem, inputs, y);
}

// A function of the inputs as they come, or of the two in the other order.
struct Plain : DeviceCode {
  Function function;
  bool swapped;

  Plain(const Node& /*node*/, Function function, bool swapped = false) : function(function), swapped(swapped) {}

  void Run(Step& step) const override {
    MapProblem problem{function};
    const bool divides = function == MapProblem::kDivide || function == MapProblem::kTruncatedRemainder ||
                         function == MapProblem::kFlooredRemainder;
    if (divides && !IsFloat(step.OutType(0))) {
      problem.division_by_zero = step.Watch([](const Fault&, Quoted) { Refuse("cannot divide an integer by zero"); });
    }
    Inputs inputs = TakeInputs(step);
    if (swapped) std::swap(inputs[0], inputs[1]);
    MapToOutput(step, problem, inputs);
  }
};

struct Mod : Plain {
  explicit Mod(const Node& node)
      : Plain(node, node.attributes.Flag("fmod") ? MapProblem::kTruncatedRemainder : MapProblem::kFlooredRemainder) {}
};

// function(number, x)
struct WithNumber : DeviceCode {
  Function function;
  Tensor number;

  WithNumber(const Node& node, Function function, int number)
      : function(function), number(ScalarOfType(node.In(0)->info.type, number)) {}

  void Run(Step& step) const override {
    const Tensor inputs[] = {number, step.Take(0)};
    MapToOutput(step, {function}, inputs);
  }
};

struct IsNaN : DeviceCode {
  void Run(Step& step) const override { MapToOutput(step, {MapProblem::kNotEqual}, Inputs(2, step.In(0))); }
};

struct IsInf : DeviceCode {
  bool positive, negative;

  explicit IsInf(const Node& node)
      : positive(node.attributes.Flag("detect_positive", true)),
        negative(node.attributes.Flag("detect_negative", true)) {}

  void Run(Step& step) const override {
    const Tensor x = positive && negative ? Map(step.stream(), MapProblem::kAbs, {step.In(0)}) : step.In(0);
    const double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
    const Tensor inputs[] = {x, ScalarOfType(x.type(), sought)};
    MapToOutput(step, {MapProblem::kEqual}, inputs);
  }
};

struct Cast : DeviceCode {
  void Run(Step& step) const override {
    const Tensor x = step.Take(0);
    if (x.type() == step.OutType(0) && x.device() != nullptr) return step.Set(0, x);
    MapToOutput(step, {MapProblem::kConvert}, {&x, 1});
  }
};

struct Where : DeviceCode {
  void Run(Step& step) const override {
    const Tensor inputs[] = {step.Take(1), step.Take(2), step.Take(0)};
    MapToOutput(step, {MapProblem::kSelect}, inputs);
  }
};

struct Pow : DeviceCode {
  void Run(Step& step) const override {
    if (step.In(0).type() == step.In(1).type()) return MapToOutput(step, {MapProblem::kPower}, TakeInputs(step));
    const auto widened = [&](size_t input) { return Converted(step.stream(), step.In(input), DataType::kFloat32); };
    Copy(step.stream(), Map(step.stream(), MapProblem::kPower, {widened(0), widened(1)}), step.Out(0));
  }
};

struct Activate : DeviceCode {
  Activation activation;

  explicit Activate(const Node& node) : activation(*ActivationOf(node)) {}

  void Run(Step& step) const override { MapToOutput(step, {MapProblem::kFinish, activation}, TakeInputs(step)); }
};

// A fused node, whose attributes hold its activation.
struct Activated : DeviceCode {
  MapProblem problem;

  Activated(const Node& node, Function function) : problem{function, ActivationIn(node.attributes)} {}

  void Run(Step& step) const override { MapToOutput(step, problem, TakeInputs(step)); }
};

struct Clip : DeviceCode {
  std::optional<Activation> activation;

  explicit Clip(const Node& node) : activation(IsFloat(node.In(0)->info.type) ? ActivationOf(node) : std::nullopt) {}

  void Run(Step& step) const override {
    Tensor x = step.Take(0);
    if (activation) return MapToOutput(step, {MapProblem::kFinish, *activation}, {&x, 1});
    const Tensor y = step.Out(0);
    Copy(step.stream(), x, y);
    if (step.Has(1)) MapInto(step.stream(), {MapProblem::kMax}, {y, step.In(1).ViewAs({})}, y);
    if (step.Has(2)) MapInto(step.stream(), {MapProblem::kMin}, {y, step.In(2).ViewAs({})}, y);
  }
};

}  // namespace

DeviceOperators ElementwiseOperators() {
  constexpr Needs kAny = {.as_arguments = Needs::kAll}, kFloats = {.floats = true, .as_arguments = Needs::kAll};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Plain, MapProblem::kAdd>("Add", kAny),
      Implement<Plain, MapProblem::kSubtract>("Sub", kAny),
      Implement<Plain, MapProblem::kMultiply>("Mul", kAny),
      Implement<Plain, MapProblem::kDivide>("Div", kAny),
      Implement<Plain, MapProblem::kMax>("Max", kAny),
      Implement<Plain, MapProblem::kMin>("Min", kAny),
      Implement<Plain, MapProblem::kAbs>("Abs", kAny),
      Implement<Plain, MapProblem::kSign>("Sign", kAny),
      Implement<Plain, MapProblem::kFloor>("Floor", kFloats),
      Implement<Plain, MapProblem::kCeiling>("Ceil", kFloats),
      Implement<Plain, MapProblem::kRound>("Round", kFloats),
      Implement<Plain, MapProblem::kLog1p>("Log1p", kFloats),
      Implement<Plain, MapProblem::kExpm1>("Expm1", kFloats),
      Implement<Plain, MapProblem::kLeak>("PRelu", kFloats),
      Implement<Mod>("Mod", kAny),
      Implement<Plain, MapProblem::kEqual>("Equal", kAny),
      Implement<Plain, MapProblem::kLess>("Less", kAny),
      Implement<Plain, MapProblem::kLess, true>("Greater", kAny),
      Implement<Plain, MapProblem::kLessOrEqual>("LessOrEqual", kAny),
      Implement<Plain, MapProblem::kLessOrEqual, true>("GreaterOrEqual", kAny),
      Implement<Plain, MapProblem::kMin>("And", kAny),
      Implement<Plain, MapProblem::kMax>("Or", kAny),
      Implement<Plain, MapProblem::kNotEqual>("Xor", kAny),
      Implement<WithNumber, MapProblem::kEqual, 0>("Not", kAny),
      Implement<WithNumber, MapProblem::kMultiply, -1>("Neg", kAny),
      Implement<WithNumber, MapProblem::kDivide, 1>("Reciprocal", kFloats),
      Implement<IsNaN>("IsNaN", kFloats),
      Implement<IsInf>("IsInf", kFloats),
      Implement<Cast>("Cast", kAny),
      Implement<Cast>("CastLike", kAny),
      Implement<Cast>("cpu:Convert", kAny),
      Implement<Cast>("cpu:WidenWeights"),
      Implement<Where>("Where", kAny),
      Implement<Pow>("Pow", kFloats),
      Implement<Clip>("Clip", kAny),
      Implement<Activate>("Relu", kFloats),
      Implement<Activate>("LeakyRelu", kFloats),
      Implement<Activate>("HardSigmoid", kFloats),
      Implement<Activate>("HardSwish", kFloats),
      Implement<Activate>("Sigmoid", kFloats),
      Implement<Activate>("Swish", kFloats),
      Implement<Activate>("Tanh", kFloats),
      Implement<Activate>("Gelu", kFloats),
      Implement<Activate>("Erf", kFloats),
      Implement<Activate>("Exp", kFloats),
      Implement<Activate>("Log", kFloats),
      Implement<Activate>("Sqrt", kFloats),
      Implement<Activate>("Softplus", kFloats),
      Implement<Activate>("Sin", kFloats),
      Implement<Activate>("Cos", kFloats),
      Implement<Activated, MapProblem::kGate>("ortolan:Gate", kFloats),
      Implement<Activated, MapProblem::kFinish>(kActivatedSum, kFloats),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
