#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "kernels/elementwise/vector_math.h"
#include "ops/math/elementwise.h"
#include "ops/math/unary.h"

namespace ortolan {
namespace {

// The loop of a function that takes x, and then alpha and beta if it needs them.
template <class Function>
constexpr auto Loop(Function /*function*/) {
  return +[](const double* x, double* y, int64_t count, [[maybe_unused]] double alpha, [[maybe_unused]] double beta) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_invocable_v<Function, double>) {
        y[i] = Function()(x[i]);
      } else if constexpr (std::is_invocable_v<Function, double, double>) {
        y[i] = Function()(x[i], alpha);
      } else {
        y[i] = Function()(x[i], alpha, beta);
      }
    }
  };
}

template <class Function>
constexpr auto Exactly(Function /*function*/) {
  return +[](Call& call, const Unary& /*unary*/) {
    Dispatch<int32_t, int64_t, uint64_t>(ComputedAs(call.In(0).type()),
                                         [&]<class T> { MapEach<T, T>(call, Function()); });
  };
}

template <class T>
void RunAs(Call& call, const Unary& unary) {
  MapElements(call, {{TypeOf<T>()}, TypeOf<T>(), unary.Cycles(TypeOf<T>())},
              [&](const Stretch& stretch) { unary.Apply(stretch.In<T>(0), stretch.Out<T>(), stretch.count); });
}

constexpr auto kNegate = []<class T>(T x) { return static_cast<T>(-static_cast<Wrapping<T>>(x)); };
constexpr auto kMagnitude = []<class T>(T x) { return x > 0 ? x : kNegate(x); };
constexpr auto kSignum = []<class T>(T x) { return x > 0 ? T{1} : x < T{} ? static_cast<T>(-1) : x; };
constexpr auto kRectify = []<class T>(T x) { return std::max(x, T{}); };

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }
double HardSigmoid(double x, double alpha, double beta) { return std::clamp(alpha * x + beta, 0.0, 1.0); }

constexpr auto kSelu =
    Loop([](double x, double alpha, double gamma) { return gamma * (x > 0 ? x : alpha * std::expm1(x)); });

void PropagateNegation(Shapes& io) {
  PropagateElements(io, [](std::span<const Dim> x) { return 0 - x[0]; });
}

constexpr UnaryFunction kFunctions[] = {
    {"Abs", Curve::kAbs, Loop([](double x) { return std::abs(x); }), 0.25, {}, {}, Exactly(kMagnitude)},
    {"Neg", Curve::kNeg, Loop(kNegate), 0.25, {}, {}, Exactly(kNegate), PropagateNegation},
    {"Sign", Curve::kSign, Loop(kSignum), 0.25, {}, {}, Exactly(kSignum)},
    {"Reciprocal", Curve::kReciprocal, Loop([](double x) { return 1 / x; }), 0.5},
    {"Floor", Curve::kFloor, Loop([](double x) { return std::floor(x); }), 0.5},
    {"Ceil", Curve::kCeil, Loop([](double x) { return std::ceil(x); }), 0.5},
    {"Round", Curve::kRound, Loop([](double x) { return std::nearbyint(x); }), 0.5},
    {"Sqrt", Activation::kSqrt, Loop([](double x) { return std::sqrt(x); }), 0.5},
    {"Exp", Activation::kExp, Loop([](double x) { return std::exp(x); }), 1},
    {"Expm1", Curve::kExpm1, Loop([](double x) { return std::expm1(x); }), 1},
    {"Log", Activation::kLog, Loop([](double x) { return std::log(x); }), 1},
    {"Log1p", Curve::kLog1p, Loop([](double x) { return std::log1p(x); }), 2},
    {"Erf", Activation::kErf, Loop([](double x) { return std::erf(x); }), 1, {}, {}, RunAs<double>},
    {"Sin", Activation::kSin, Loop([](double x) { return std::sin(x); }), 2},
    {"Cos", Activation::kCos, Loop([](double x) { return std::cos(x); }), 2},
    {"Tan", Curve::kTan, Loop([](double x) { return std::tan(x); }), 4},
    {"Asin", Curve::kAsin, Loop([](double x) { return std::asin(x); }), 1},
    {"Acos", Curve::kAcos, Loop([](double x) { return std::acos(x); }), 1},
    {"Atan", Curve::kAtan, Loop([](double x) { return std::atan(x); }), 1},
    {"Sinh", Curve::kSinh, Loop([](double x) { return std::sinh(x); }), 1},
    {"Cosh", Curve::kCosh, Loop([](double x) { return std::cosh(x); }), 1},
    {"Tanh", Activation::kTanh, Loop([](double x) { return std::tanh(x); }), 1},
    {"Asinh", Curve::kAsinh, Loop([](double x) { return std::asinh(x); }), 2},
    {"Acosh", Curve::kAcosh, Loop([](double x) { return std::acosh(x); }), 2},
    {"Atanh", Curve::kAtanh, Loop([](double x) { return std::atanh(x); }), 2},

    {"Relu", Activation::kRelu, Loop(kRectify), 0.25, {}, {}, Exactly(kRectify)},
    {"LeakyRelu",
     Activation::kLeakyRelu,
     Loop([](double x, double alpha) { return x < 0 ? alpha * x : x; }),
     0.25,
     {"alpha", 0.01F}},
    {"ThresholdedRelu",
     Curve::kThresholdedRelu,
     Loop([](double x, double alpha) { return x > alpha ? x : 0; }),
     0.25,
     {"alpha", 1}},
    {"Shrink",
     Curve::kShrink,
     Loop([](double x, double edge, double bias) { return x < -edge  ? x + bias
                                                          : x > edge ? x - bias
                                                                     : 0; }),
     0.25,
     {"lambd", 0.5F},
     {"bias", 0},
     RunAs<double>},
    {"Elu", Curve::kSelu, kSelu, 1, {"alpha", 1}, {"", 1}},
    {"Selu", Curve::kSelu, kSelu, 1, {"alpha", 1.67326319F}, {"gamma", 1.05070102F}},
    {"Celu",
     Curve::kCelu,
     Loop([](double x, double alpha) { return x > 0 ? x : alpha * std::expm1(x / alpha); }),
     1,
     {"alpha", 1}},
    {"Sigmoid", Activation::kSigmoid, Loop([](double x) { return Sigmoid(x); }), 1},
    {"Swish", Activation::kSwish, Loop([](double x, double alpha) { return x * Sigmoid(alpha * x); }), 1, {"alpha", 1}},
    {"HardSigmoid",
     Activation::kHardSigmoid,
     Loop([](double x, double alpha, double beta) { return HardSigmoid(x, alpha, beta); }),
     0.25,
     {"alpha", 0.2F},
     {"beta", 0.5F}},
    {"HardSwish", Activation::kHardSwish, Loop([](double x) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }), 0.25},
    {"Softplus", Activation::kSoftplus, Loop([](double x) { return Softplus(x); }), 2},
    {"Softsign", Curve::kSoftsign, Loop([](double x) { return x / (1 + std::abs(x)); }), 0.5},
    {"Mish", Curve::kMish, Loop([](double x) { return x * std::tanh(Softplus(x)); }), 1},
    {"Gelu", Activation::kGelu, Loop([](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }), 1},
};

constexpr UnaryFunction kGeluByTanh = {
    "Gelu", Activation::kGeluTanh, Loop([](double x) {
      return x * Sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
    }),
    1};

const UnaryFunction& FunctionOf(const Attributes& attributes, std::string_view name) {
  if (name == "Gelu" && attributes.Choice<int>("approximate", "none", {"none", "tanh"}) == 1) return kGeluByTanh;
  return *std::ranges::find(kFunctions, name, &UnaryFunction::name);
}

float ValueOf(const UnaryFunction::Parameter& parameter, const Attributes& attributes) {
  return parameter.attribute.empty() ? parameter.usual : attributes.Float(parameter.attribute, parameter.usual);
}

std::shared_ptr<const Operation> MakeUnary(const Operator& self, const Attributes& attributes) {
  return Share(new OperationOf<Unary>(Unary(attributes, self.name)));
}

}  // namespace

Unary::Unary(const Attributes& attributes, std::string_view name)
    : function_(FunctionOf(attributes, name)),
      alpha_(ValueOf(function_.alpha, attributes)),
      beta_(ValueOf(function_.beta, attributes)) {}

std::optional<Activation> Unary::activation() const {
  const auto* kind = std::get_if<Activation::Kind>(&function_.for_floats);
  return kind == nullptr ? std::nullopt : std::optional(Activation{*kind, alpha_, beta_});
}

void Unary::Apply(const float* x, float* y, int64_t count) const {
  if (const std::optional<Activation> fusable = activation())
    return Kernels<VectorMath>().activate(*fusable, x, y, count);
  Kernels<ElementKernels>().apply(std::get<Curve>(function_.for_floats), alpha_, beta_, x, y, count);
}

void Unary::Apply(const double* x, double* y, int64_t count) const {
  function_.for_doubles(x, y, count, alpha_, beta_);
}

void Unary::Infer(Shapes& io) const {
  io.Out(0) = io.In(0);
  (function_.for_integers != nullptr ? Numbers : Floats)(io.Type(0));
}

void Unary::Propagate(Shapes& io) const {
  if (function_.propagate != nullptr) function_.propagate(io);
}

void Unary::Run(Call& call) const {
  const DataType type = call.In(0).type();
  if (IsInteger(type)) return function_.for_integers(call, *this);
  (type == DataType::kFloat64 ? RunAs<double> : RunAs<float>)(call, *this);
}

Operators UnaryOps() {
  static constexpr auto kOperators = [] {
    std::array<Operator, std::size(kFunctions)> records;
    for (size_t i = 0; i < records.size(); ++i) records[i] = {kFunctions[i].name, {.strided = 1}, nullptr, MakeUnary};
    return records;
  }();
  return kOperators;
}

}  // namespace ortolan
