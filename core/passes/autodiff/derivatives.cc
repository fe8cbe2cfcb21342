#include "passes/autodiff/derivatives.h"

#include <cmath>
#include <numbers>

#include "base/error.h"
#include "tensor/shape.h"

namespace ortolan {
namespace {

using Step = const Backward&;

Wire Of(std::string_view op, Wire x) { return x.patch().Op(op, {x}); }
Wire ShapeOf(Wire x) { return Of("Shape", x); }
Wire RankOf(Wire x) { return ShapeOf(ShapeOf(x)); }
Wire Reshaped(Wire x, Wire shape) { return x.patch().Op("Reshape", {x, shape}, {{"allowzero", 1}}); }
Wire Joined(Wire a, Wire b) { return a.patch().Op("Concat", {a, b}, {{"axis", 0}}); }
Wire SumOf(Wire x, Wire axes) { return x.patch().Op("ReduceSum", {x, axes}, {{"noop_with_empty_axes", 1}}); }
Wire IsPositive(Wire x) { return x.patch().Op("Greater", {x, x.patch().Scalar(0, x)}); }
Wire Either(Wire condition, Wire a, Wire b) { return a.patch().Op("Where", {condition, a, b}); }
Wire Zero(Step s) { return s.patch.Scalar(0, s.dy); }
float Alpha(Step s, float fallback) { return s.node.attributes.Float("alpha", fallback); }

// The axes of size 1 that x lacks to have that rank.
Wire MissingAxes(Wire x, Wire rank) { return x.patch().Op("Expand", {x.patch().Int(1), Of("Relu", rank - RankOf(x))}); }

// Sums over the axes along which x was broadcast.
Wire SumTo(Wire gradient, Wire x) {
  Patch& patch = x.patch();
  const Wire stays = patch.Op("Equal", {Joined(MissingAxes(x, RankOf(gradient)), ShapeOf(x)), ShapeOf(gradient)});
  return Reshaped(SumOf(gradient, Reshaped(Of("NonZero", Of("Not", stays)), patch.Ints({-1}))), ShapeOf(x));
}

Wire Nothing(Step /*s*/) { return {}; }
Wire OfSum(Step s) { return SumTo(s.dy, s.x()); }
Wire OfExpand(Step s) { return s.input == 0 ? OfSum(s) : Wire(); }
Wire OfReshape(Step s) { return s.input == 0 ? Reshaped(s.dy, ShapeOf(s.x())) : Wire(); }
Wire OfCastLike(Step s) { return s.input == 0 ? s.patch.Op("CastLike", {s.dy, s.x()}) : Wire(); }
Wire OfCast(Step s) { return IsFloat(s.node.attributes.Type("to", DataType::kUnknown)) ? OfCastLike(s) : Wire(); }

Wire OfPow(Step s) {
  const Wire base = s.In(0), exponent = s.patch.Op("CastLike", {s.In(1), base});
  if (s.input == 0) return SumTo(s.dy * exponent * s.patch.Op("Pow", {base, exponent - 1}), base);
  return s.patch.Op("CastLike", {SumTo(s.dy * s.y * Of("Log", base), s.x()), s.x()});
}

Wire OfWhere(Step s) {
  if (s.input == 0) return {};
  return SumTo(s.input == 1 ? Either(s.In(0), s.dy, Zero(s)) : Either(s.In(0), Zero(s), s.dy), s.x());
}

Wire OfGelu(Step s) {
  const double root = std::sqrt(2 / std::numbers::pi), cubic = 0.044715;
  const Wire x = s.x(), square = x * x;
  if (s.node.attributes.String("approximate", "none") == "none") {
    return s.dy * (Of("Erf", x / std::numbers::sqrt2) + 1 + x * Of("Exp", square * -0.5) * root) * 0.5;
  }
  const Wire tanh = Of("Tanh", x * (square * cubic + 1) * root);
  return s.dy * (tanh + 1 + x * (1 - tanh * tanh) * (square * (3 * cubic) + 1) * root) * 0.5;
}

// Transposes the last two axes, whatever the rank.
constexpr const char* kSwap = "...ij->...ji";
Wire Swapped(Wire x) { return x.patch().Op("Einsum", {x}, {{"equation", kSwap}}); }

Wire OfEinsum(Step s) {
  if (s.node.attributes.String("equation") == kSwap) return Swapped(s.dy);
  Fail(ErrorCode::kNotImplemented, "cannot differentiate {}: Einsum has a rule only for {}", s.node.label, kSwap);
}

Wire OfMatMul(Step s) {
  // A vector counts as a row on the left, and as a column on the right.
  const Wire two = s.patch.Ints({2});
  const Wire a = Reshaped(s.In(0), Joined(MissingAxes(s.In(0), two), ShapeOf(s.In(0))));
  const Wire b = Reshaped(s.In(1), Joined(ShapeOf(s.In(1)), MissingAxes(s.In(1), two)));
  const Wire dy = Reshaped(s.dy, ShapeOf(s.patch.Op("MatMul", {a, b})));
  const Wire gradient = s.input == 0 ? SumTo(s.patch.Op("MatMul", {dy, Swapped(b)}), a)
                                     : SumTo(s.patch.Op("MatMul", {Swapped(a), dy}), b);
  return Reshaped(gradient, ShapeOf(s.x()));
}

Wire OfGemm(Step s) {
  if (s.input == 2) return SumTo(s.dy * s.node.attributes.Float("beta", 1), s.x());
  const auto product = [&](Wire a, bool turn_a, Wire b, bool turn_b) {
    return s.patch.Op("Gemm", {a, b}, {{"alpha", Alpha(s, 1)}, {"transA", turn_a}, {"transB", turn_b}});
  };
  const Wire a = s.In(0), b = s.In(1);
  const bool turn_a = s.node.attributes.Flag("transA"), turn_b = s.node.attributes.Flag("transB");
  if (s.input == 0) return turn_a ? product(b, turn_b, s.dy, true) : product(s.dy, false, b, !turn_b);
  return turn_b ? product(s.dy, true, a, turn_a) : product(a, !turn_a, s.dy, false);
}

Wire OfTranspose(Step s) {
  const std::vector<int64_t> order = s.node.attributes.Ints("perm");
  if (order.empty()) return Of("Transpose", s.dy);
  std::vector<int64_t> inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis)
    inverse[NormalizeAxis(order[axis], std::ssize(order))] = axis;
  return s.patch.Op("Transpose", {s.dy}, {{"perm", inverse}});
}

Wire OfReduceSum(Step s) {
  if (s.input != 0) return {};
  const Attributes& attributes = s.node.attributes;
  Wire dy = s.dy;
  if (!attributes.Flag("keepdims", true)) {
    const Wire axes = s.inputs.size() > 1 ? s.inputs[1] : s.patch.Constant(Tensor::Vector(attributes.Ints("axes")));
    const Attributes keeping = {{"noop_with_empty_axes", attributes.Flag("noop_with_empty_axes")}};
    dy = Reshaped(dy, ShapeOf(s.patch.Op("ReduceSum", {s.x(), axes}, keeping)));
  }
  return s.patch.Op("Expand", {dy, ShapeOf(s.x())});
}

Wire OfReduceMean(Step s) {
  if (s.input != 0) return {};
  const auto size = [&](Wire x) { return s.patch.Op("Cast", {Of("Size", x)}, {{"to", DataType::kFloat64}}); };
  return OfReduceSum(s) * s.patch.Op("CastLike", {size(s.y) / size(s.x()), s.dy});
}

// Before opset 13, all axes from `axis` on counted as one.
Wire SumAlongAxis(Step s, Wire x) {
  if (s.node.opset >= 13) return SumOf(x, s.patch.Ints({s.node.attributes.Int("axis", -1)}));
  const Wire rows = s.patch.Op("Flatten", {x}, {{"axis", s.node.attributes.Int("axis", 1)}});
  return Reshaped(s.patch.Op("Expand", {SumOf(rows, s.patch.Ints({1})), ShapeOf(rows)}), ShapeOf(x));
}

constexpr std::pair<std::string_view, Derivative> kDerivatives[] = {
    {"Add", OfSum},
    {"Sum", OfSum},
    {"Sub", [](Step s) { return s.input == 0 ? OfSum(s) : Of("Neg", OfSum(s)); }},
    {"Mul", [](Step s) { return SumTo(s.dy * s.In(s.input == 0 ? 1 : 0), s.x()); }},
    {"Div", [](Step s) { return SumTo((s.input == 0 ? s.dy : Of("Neg", s.dy * s.y)) / s.In(1), s.x()); }},
    {"Pow", OfPow},
    {"Where", OfWhere},
    {"Neg", [](Step s) { return Of("Neg", s.dy); }},
    {"Abs", [](Step s) { return s.dy * Of("Sign", s.x()); }},
    {"Reciprocal", [](Step s) { return Of("Neg", s.dy * s.y * s.y); }},
    {"Sqrt", [](Step s) { return s.dy / s.y * 0.5; }},
    {"Exp", [](Step s) { return s.dy * s.y; }},
    {"Log", [](Step s) { return s.dy / s.x(); }},
    {"Sin", [](Step s) { return s.dy * Of("Cos", s.x()); }},
    {"Cos", [](Step s) { return Of("Neg", s.dy * Of("Sin", s.x())); }},
    {"Erf", [](Step s) { return s.dy / Of("Exp", s.x() * s.x()) * (2 * std::numbers::inv_sqrtpi); }},
    {"Tanh", [](Step s) { return s.dy * (1 - s.y * s.y); }},
    {"Sigmoid", [](Step s) { return s.dy * s.y * (1 - s.y); }},
    {"Softplus", [](Step s) { return s.dy * Of("Sigmoid", s.x()); }},
    {"Relu", [](Step s) { return Either(IsPositive(s.x()), s.dy, Zero(s)); }},
    {"LeakyRelu", [](Step s) { return Either(IsPositive(s.x()), s.dy, s.dy * Alpha(s, 0.01F)); }},
    {"Elu", [](Step s) { return Either(IsPositive(s.x()), s.dy, s.dy * (s.y + Alpha(s, 1))); }},
    {"Gelu", OfGelu},
    {"Softmax", [](Step s) { return s.y * (s.dy - SumAlongAxis(s, s.dy * s.y)); }},
    {"LogSoftmax", [](Step s) { return s.dy - Of("Exp", s.y) * SumAlongAxis(s, s.dy); }},
    {"MatMul", OfMatMul},
    {"Gemm", OfGemm},
    {"Einsum", OfEinsum},
    {"ReduceSum", OfReduceSum},
    {"ReduceMean", OfReduceMean},
    {"Identity", [](Step s) { return s.dy; }},
    {"Cast", OfCast},
    {"CastLike", OfCastLike},
    {"Reshape", OfReshape},
    {"Flatten", OfReshape},
    {"Squeeze", OfReshape},
    {"Unsqueeze", OfReshape},
    {"Expand", OfExpand},
    {"Transpose", OfTranspose},
    {"Shape", Nothing},
    {"Size", Nothing},
    {"Sign", Nothing},
    {"ConstantOfShape", Nothing},
};

}  // namespace

Wire Backward::In(size_t index) const {
  Require(index < inputs.size() && inputs[index], "input {} of {} is missing", index, node.label);
  return inputs[index];
}

Derivative FindDerivative(std::string_view op) {
  for (const auto& [name, derivative] : kDerivatives) {
    if (name == op) return derivative;
  }
  return nullptr;
}

Wire FilledLike(Wire like, double value) {
  return like.patch().Op("Expand", {like.patch().Scalar(value, like), ShapeOf(like)});
}

}  // namespace ortolan
