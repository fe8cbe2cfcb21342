#include <algorithm>
#include <cmath>

#include "ops/math/scalar_step.h"
#include "ops/shape/layout.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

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

// An operator that is one scalar operation, which the core's record names. elementwise.cu has the formula.
struct Elementwise : DeviceCode {
  ScalarStep scalar;

  explicit Elementwise(const Node& node) : scalar(*ScalarStepOf(node)) {}

  void Run(Step& step) const override {
    MapProblem problem{scalar.function};
    const ScalarOp op = scalar.function.op;
    const bool divides =
        op == ScalarOp::kDivide || op == ScalarOp::kTruncatedRemainder || op == ScalarOp::kFlooredRemainder;
    if (divides && !IsFloat(step.OutType(0))) {
      problem.division_by_zero = step.Watch([](const Fault&, Quoted) { Refuse("cannot divide an integer by zero"); });
    }
    Inputs inputs;
    for (int operand = 0; operand < OperandCount(op); ++operand) inputs.push_back(step.Take(scalar.operands[operand]));
    MapToOutput(step, problem, inputs);
  }
};

struct IsNaN : DeviceCode {
  void Run(Step& step) const override { MapToOutput(step, {{ScalarOp::kNotEqual}}, Inputs(2, step.In(0))); }
};

struct IsInf : DeviceCode {
  bool positive, negative;

  explicit IsInf(const Node& node)
      : positive(node.attributes.Flag("detect_positive", true)),
        negative(node.attributes.Flag("detect_negative", true)) {}

  void Run(Step& step) const override {
    const Tensor x = positive && negative ? Map(step.stream(), ScalarOp::kAbs, {step.In(0)}) : step.In(0);
    const double sought = positive ? INFINITY : negative ? -INFINITY : NAN;
    const Tensor inputs[] = {x, ScalarOfType(x.type(), sought)};
    MapToOutput(step, {{ScalarOp::kEqual}}, inputs);
  }
};

struct Cast : DeviceCode {
  void Run(Step& step) const override {
    const Tensor x = step.Take(0);
    if (x.type() == step.OutType(0) && x.device() != nullptr) return step.Set(0, x);
    MapToOutput(step, {}, {&x, 1});
  }
};

struct Pow : DeviceCode {
  void Run(Step& step) const override {
    if (step.In(0).type() == step.In(1).type()) return MapToOutput(step, {{ScalarOp::kPower}}, TakeInputs(step));
    const auto widened = [&](size_t input) { return Converted(step.stream(), step.In(input), DataType::kFloat32); };
    Copy(step.stream(), Map(step.stream(), ScalarOp::kPower, {widened(0), widened(1)}), step.Out(0));
  }
};

// A fused node, whose attributes hold its activation.
struct Activated : DeviceCode {
  MapProblem problem;

  Activated(const Node& node, MapProblem::Form form) : problem{ActivationIn(node.attributes), form} {}

  void Run(Step& step) const override { MapToOutput(step, problem, TakeInputs(step)); }
};

struct Clip : DeviceCode {
  std::optional<ScalarFunction> activation;

  explicit Clip(const Node& node) : activation(IsFloat(node.In(0)->info.type) ? ActivationOf(node) : std::nullopt) {}

  void Run(Step& step) const override {
    Tensor x = step.Take(0);
    if (activation) return MapToOutput(step, {*activation}, {&x, 1});
    const Tensor y = step.Out(0);
    Copy(step.stream(), x, y);
    if (step.Has(1)) MapInto(step.stream(), {{ScalarOp::kMax}}, {y, step.In(1).ViewAs({})}, y);
    if (step.Has(2)) MapInto(step.stream(), {{ScalarOp::kMin}}, {y, step.In(2).ViewAs({})}, y);
  }
};

}  // namespace

DeviceOperators ElementwiseOperators() {
  constexpr Needs kAny = {.as_arguments = Needs::kAll}, kFloats = {.floats = true, .as_arguments = Needs::kAll};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Elementwise>("Add", kAny),
      Implement<Elementwise>("Sub", kAny),
      Implement<Elementwise>("Mul", kAny),
      Implement<Elementwise>("Div", kAny),
      Implement<Elementwise>("Max", kAny),
      Implement<Elementwise>("Min", kAny),
      Implement<Elementwise>("Abs", kAny),
      Implement<Elementwise>("Sign", kAny),
      Implement<Elementwise>("Floor", kFloats),
      Implement<Elementwise>("Ceil", kFloats),
      Implement<Elementwise>("Round", kFloats),
      Implement<Elementwise>("Log1p", kFloats),
      Implement<Elementwise>("Expm1", kFloats),
      Implement<Elementwise>("PRelu", kFloats),
      Implement<Elementwise>("Mod", kAny),
      Implement<Elementwise>("Equal", kAny),
      Implement<Elementwise>("Less", kAny),
      Implement<Elementwise>("Greater", kAny),
      Implement<Elementwise>("LessOrEqual", kAny),
      Implement<Elementwise>("GreaterOrEqual", kAny),
      Implement<Elementwise>("And", kAny),
      Implement<Elementwise>("Or", kAny),
      Implement<Elementwise>("Xor", kAny),
      Implement<Elementwise>("Not", kAny),
      Implement<Elementwise>("Neg", kAny),
      Implement<Elementwise>("Reciprocal", kFloats),
      Implement<IsNaN>("IsNaN", kFloats),
      Implement<IsInf>("IsInf", kFloats),
      Implement<Cast>("Cast", kAny),
      Implement<Cast>("CastLike", kAny),
      Implement<Cast>("cpu:Convert", kAny),
      Implement<Cast>("cpu:WidenWeights"),
      Implement<Elementwise>("Where", kAny),
      Implement<Pow>("Pow", kFloats),
      Implement<Clip>("Clip", kAny),
      Implement<Elementwise>("Relu", kFloats),
      Implement<Elementwise>("LeakyRelu", kFloats),
      Implement<Elementwise>("HardSigmoid", kFloats),
      Implement<Elementwise>("HardSwish", kFloats),
      Implement<Elementwise>("Sigmoid", kFloats),
      Implement<Elementwise>("Swish", kFloats),
      Implement<Elementwise>("Tanh", kFloats),
      Implement<Elementwise>("Gelu", kFloats),
      Implement<Elementwise>("Erf", kFloats),
      Implement<Elementwise>("Exp", kFloats),
      Implement<Elementwise>("Log", kFloats),
      Implement<Elementwise>("Sqrt", kFloats),
      Implement<Elementwise>("Softplus", kFloats),
      Implement<Elementwise>("Sin", kFloats),
      Implement<Elementwise>("Cos", kFloats),
      Implement<Activated, MapProblem::kGate>("ortolan:Gate", kFloats),
      Implement<Activated, MapProblem::kActivatedSum>(kActivatedSum, kFloats),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
