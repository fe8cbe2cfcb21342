// The operators that apply a unary ScalarFunction to each element.

#include <algorithm>
#include <array>

#include "kernels/elementwise/scalar_kernels.h"
#include "kernels/elementwise/vector_math.h"
#include "ops/math/elementwise.h"
#include "ops/math/unary.h"

namespace ortolan {
namespace {

struct UnaryEntry {
  std::string_view name;
  ScalarFunction function;       // With the defaults of its attributes.
  double cycles;                 // For each float32.
  std::string_view alpha, beta;  // The attributes that set the function's constants, if any do.
};

constexpr UnaryEntry kFunctions[] = {
    {"Abs", {ScalarOp::kAbs}, 0.25},
    {"Neg", {ScalarOp::kNeg}, 0.25},
    {"Sign", {ScalarOp::kSign}, 0.25},
    {"Reciprocal", {ScalarOp::kReciprocal}, 0.5},
    {"Floor", {ScalarOp::kFloor}, 0.5},
    {"Ceil", {ScalarOp::kCeil}, 0.5},
    {"Round", {ScalarOp::kRound}, 0.5},
    {"Sqrt", {ScalarOp::kSqrt}, 0.5},
    {"Exp", {ScalarOp::kExp}, 1},
    {"Expm1", {ScalarOp::kExpm1}, 1},
    {"Log", {ScalarOp::kLog}, 1},
    {"Log1p", {ScalarOp::kLog1p}, 2},
    {"Erf", {ScalarOp::kErf}, 1},
    {"Sin", {ScalarOp::kSin}, 2},
    {"Cos", {ScalarOp::kCos}, 2},
    {"Tan", {ScalarOp::kTan}, 4},
    {"Asin", {ScalarOp::kAsin}, 1},
    {"Acos", {ScalarOp::kAcos}, 1},
    {"Atan", {ScalarOp::kAtan}, 1},
    {"Sinh", {ScalarOp::kSinh}, 1},
    {"Cosh", {ScalarOp::kCosh}, 1},
    {"Tanh", {ScalarOp::kTanh}, 1},
    {"Asinh", {ScalarOp::kAsinh}, 2},
    {"Acosh", {ScalarOp::kAcosh}, 2},
    {"Atanh", {ScalarOp::kAtanh}, 2},

    {"Relu", kRelu, 0.25},
    {"LeakyRelu", {ScalarOp::kLeakyRelu, 0.01F}, 0.25, "alpha"},
    {"ThresholdedRelu", {ScalarOp::kThresholdedRelu, 1}, 0.25, "alpha"},
    {"Shrink", {ScalarOp::kShrink, 0.5F, 0}, 0.25, "lambd", "bias"},
    {"Elu", {ScalarOp::kSelu, 1, 1}, 1, "alpha"},
    {"Selu", {ScalarOp::kSelu, 1.67326319F, 1.05070102F}, 1, "alpha", "gamma"},
    {"Celu", {ScalarOp::kCelu, 1}, 1, "alpha"},
    {"Sigmoid", {ScalarOp::kSigmoid}, 1},
    {"Swish", {ScalarOp::kSwish, 1}, 1, "alpha"},
    {"HardSigmoid", {ScalarOp::kHardSigmoid, 0.2F, 0.5F}, 0.25, "alpha", "beta"},
    {"HardSwish", {ScalarOp::kHardSwish}, 0.25},
    {"Softplus", {ScalarOp::kSoftplus}, 2},
    {"Softsign", {ScalarOp::kSoftsign}, 0.5},
    {"Mish", {ScalarOp::kMish}, 1},
    {"Gelu", {ScalarOp::kGelu}, 1},
};

const UnaryEntry& EntryOf(std::string_view name) { return *std::ranges::find(kFunctions, name, &UnaryEntry::name); }

// The loops of the rare functions take some 40 KB, which a minimal build without them does not link.
constexpr bool kHasRareFunctions = std::ranges::any_of(
    kFunctions, [](const UnaryEntry& entry) { return entry.function.op >= kFirstRareOp && IsBuilt(entry.name); });

template <class T>
void ApplyBuiltFunction(const ScalarFunction& function, const T* x, T* y, int64_t count) {
  if constexpr (std::is_same_v<T, float> && !kHasRareFunctions) {
    Kernels<VectorMath>().activate(function, x, y, count);
  } else {
    ApplyUnary(function, x, y, count);
  }
}

struct Unary {
  ScalarFunction function;
  double cycles;

  // Abs, Neg, Sign and Relu compute integers exactly. Erf and Shrink take them too, and go through float64.
  bool IsExactOnIntegers() const {
    const ScalarOp op = function.op;
    return op == ScalarOp::kAbs || op == ScalarOp::kNeg || op == ScalarOp::kSign || op == kRelu.op;
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    const bool integers = IsExactOnIntegers() || function.op == ScalarOp::kErf || function.op == ScalarOp::kShrink;
    (integers ? Numbers : Floats)(io.Type(0));
  }

  void Propagate(Shapes& io) const {
    if (function.op == ScalarOp::kNeg) PropagateElements(io, [](std::span<const Dim> x) { return 0 - x[0]; });
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {function}; }

  void Run(Call& call) const {
    const DataType type = call.In(0).type();
    if (IsInteger(type) && IsExactOnIntegers()) return RunOnIntegers(call);
    Dispatch<float, double>(IsInteger(type) ? DataType::kFloat64 : ComputedAs(type), [&]<class T> {
      MapElements(call, {{TypeOf<T>()}, TypeOf<T>(), std::is_same_v<T, double> ? 16 * cycles : cycles},
                  [&](const Stretch& stretch) {
                    ApplyBuiltFunction(function, stretch.In<T>(0), stretch.Out<T>(), stretch.count);
                  });
    });
  }

  void RunOnIntegers(Call& call) const {
    Dispatch<int32_t, int64_t, uint64_t>(ComputedAs(call.In(0).type()), [&]<class T> {
      const auto negate = [](T x) { return static_cast<T>(-static_cast<Wrapping<T>>(x)); };
      switch (function.op) {
        case ScalarOp::kAbs: return MapEach<T, T>(call, [=](T x) { return x > 0 ? x : negate(x); });
        case ScalarOp::kNeg: return MapEach<T, T>(call, negate);
        case ScalarOp::kSign:
          return MapEach<T, T>(call, [](T x) { return x > 0 ? T{1} : x < T{} ? static_cast<T>(-1) : x; });
        default: return MapEach<T, T>(call, [](T x) { return std::max(x, T{}); });
      }
    });
  }
};

std::shared_ptr<const Operation> MakeUnary(const Operator& self, const Attributes& attributes) {
  return Share(new OperationOf<Unary>({ReadUnaryFunction(attributes, self.name), EntryOf(self.name).cycles}));
}

}  // namespace

ScalarFunction ReadUnaryFunction(const Attributes& attributes, std::string_view name) {
  const UnaryEntry& entry = EntryOf(name);
  ScalarFunction function = entry.function;
  if (!entry.alpha.empty()) function.alpha = attributes.Float(entry.alpha, function.alpha);
  if (!entry.beta.empty()) function.beta = attributes.Float(entry.beta, function.beta);
  if (function.op == ScalarOp::kGelu && attributes.Choice<int>("approximate", "none", {"none", "tanh"}) == 1) {
    function.op = ScalarOp::kGeluTanh;
  }
  return function;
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
