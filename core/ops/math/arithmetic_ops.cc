#include <cmath>

#include "graph/graph.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

// With the sign of `a`.
template <class T>
T TruncatedRemainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    Require(b != 0, "cannot divide an integer by zero");
    return std::is_signed_v<T> && b == static_cast<T>(-1) ? 0 : a % b;  // The lowest integer over -1 traps.
  } else {
    return std::fmod(a, b);
  }
}

// With the sign of `b`.
template <class T>
T FlooredRemainder(T a, T b) {
  const T remainder = TruncatedRemainder(a, b);
  if (remainder == 0) return std::is_integral_v<T> ? 0 : static_cast<T>(std::copysign(0.0, b));
  return (remainder < T{}) == (b < T{}) ? remainder : remainder + b;
}

// Dividing towards zero and downwards agree here.
bool DividesPlainly(const Dim& a, const Dim& b) { return a.NonNegative() && b.NonNegative() && b != 0; }

// Chains the operator `name` over all of the root's inputs.
Wire Chain(Patch& patch, std::string_view name) {
  Wire result = patch.In(0);
  for (size_t input = 1; input < patch.InputCount(); ++input) result = patch.Op(name, {result, patch.In(input)});
  return result;
}

bool LowerSum(Patch& patch) { return patch.Replace(Chain(patch, "Add")); }
bool LowerMean(Patch& patch) {
  const Wire sum = Chain(patch, "Add");
  return patch.Replace(sum / static_cast<double>(patch.InputCount()));
}

struct Binary {
  ScalarOp operation;

  static constexpr std::string_view kMakes = "Unsqueeze";
  static bool Lower(Patch& patch) {
    const std::string& name = patch.root().op;
    if (patch.InputCount() != 2 && (name == "Max" || name == "Min")) return patch.Replace(Chain(patch, name));
    return LowerAxisBroadcast(patch);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = Numbers(io.CommonType());
    InferBroadcast(io);
  }

  void Propagate(Shapes& io) const {
    PropagateElements(io, [&](std::span<const Dim> x) -> std::optional<Dim> {
      switch (operation) {
        case ScalarOp::kAdd: return x[0] + x[1];
        case ScalarOp::kSubtract: return x[0] - x[1];
        case ScalarOp::kMultiply: return x[0] * x[1];
        case ScalarOp::kMax: return Max(x[0], x[1]);
        case ScalarOp::kMin: return Min(x[0], x[1]);
        default: return DividesPlainly(x[0], x[1]) ? std::optional(FloorDivide(x[0], x[1])) : std::nullopt;
      }
    });
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{operation}}; }

  void Run(Call& call) const {
    Tensor y = ElementwiseOutput(call, 2);
    CombineInto(call.context(), operation, call.In(0), call.In(1), y);
  }
};

struct Mod {
  bool truncates;

  explicit Mod(const Attributes& attributes) : truncates(attributes.Flag("fmod")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = Numbers(io.CommonType());
    InferBroadcast(io);
  }

  void Propagate(Shapes& io) const {
    PropagateElements(io, [](std::span<const Dim> x) {
      return DividesPlainly(x[0], x[1]) ? std::optional(x[0] - FloorDivide(x[0], x[1]) * x[1]) : std::nullopt;
    });
  }

  ScalarStep AsScalar(const Node& /*node*/) const {
    return {{truncates ? ScalarOp::kTruncatedRemainder : ScalarOp::kFlooredRemainder}};
  }

  void Run(Call& call) const {
    DispatchComputed(call.In(0).type(), [&]<class T> {
      MapEach<T, T, T>(
          call, [*this](T a, T b) { return truncates ? TruncatedRemainder(a, b) : FlooredRemainder(a, b); }, 15);
    });
  }
};

// Exact, as far as the result fits.
int64_t IntegerPower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t power = 1, square = base;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, square *= square) power *= (bits & 1) != 0 ? square : 1;
  return static_cast<int64_t>(power);
}

struct Pow {
  static constexpr std::string_view kMakes = "Unsqueeze";
  static bool Lower(Patch& patch) { return LowerAxisBroadcast(patch); }

  void Infer(Shapes& io) const {
    io.Out(0).type = Numbers(io.Type(0));
    InferBroadcast(io);
    Numbers(io.Type(1));
  }

  // Run picks a formula by the exponent's value, so only a constant exponent says which operation this is.
  std::optional<ScalarStep> AsScalar(const Node& node) const {
    const Tensor& exponent = node.In(1)->constant;
    const double only = exponent && exponent.rank() == 0 ? ToDouble(exponent) : 0;
    if (only == 2) return ScalarStep{{ScalarOp::kMultiply}, {0, 0}};
    if (only == 0.5) return ScalarStep{{ScalarOp::kSqrt}};
    return std::nullopt;
  }

  void Run(Call& call) const {
    const DataType base = ComputedAs(call.In(0).type()), exponent = ComputedAs(call.In(1).type());
    if (IsInteger(base) && IsInteger(exponent)) {
      return MapEach<int64_t, int64_t, int64_t>(call, [](int64_t x, int64_t y) { return IntegerPower(x, y); }, 10);
    }
    const double only = call.In(1).size() == 1 && IsFloat(base) ? ToDouble(call.In(1)) : 0;
    if (only == 0.5 && base == DataType::kFloat32) {
      return MapElements(call, {{base}, base}, [](const Stretch& stretch) {
        Kernels<VectorMath>().activate({ScalarOp::kSqrt}, stretch.In<float>(0), stretch.Out<float>(), stretch.count);
      });
    }
    if (only == 2 || only == 3) {
      return Dispatch<float, double>(base, [&]<class T> {
        if (only == 2) return MapEach<T, T>(call, [](T x) { return x * x; });
        MapEach<T, T>(call, [](T x) { return x * x * x; });
      });
    }
    Dispatch<float, double>(base == exponent ? base : DataType::kFloat64,
                            [&]<class T> { MapEach<T, T, T>(call, [](T x, T y) { return std::pow(x, y); }, 30); });
  }
};

// The angle of the point (input 1, input 0). The standard has no such operator: see passes/canonical/atan2.h.
struct Atan2 {
  void Infer(Shapes& io) const {
    io.Out(0).type = Floats(io.CommonType());
    InferBroadcast(io);
  }

  void Run(Call& call) const {
    Dispatch<float, double>(ComputedAs(call.In(0).type()),
                            [&]<class T> { MapEach<T, T, T>(call, [](T y, T x) { return std::atan2(y, x); }, 40); });
  }
};

}  // namespace

Operators ArithmeticOps() {
  static constexpr Traits kBinary = {.inputs = 2, .strided = Traits::kAllInputs};
  static constexpr Operator kOperators[] = {
      Define<Binary, ScalarOp::kAdd>("Add", kBinary),
      Define<Binary, ScalarOp::kSubtract>("Sub", kBinary),
      Define<Binary, ScalarOp::kMultiply>("Mul", kBinary),
      Define<Binary, ScalarOp::kDivide>("Div", kBinary),
      Define<Binary, ScalarOp::kMax>("Max", kBinary),
      Define<Binary, ScalarOp::kMin>("Min", kBinary),
      Define<Mod>("Mod", kBinary),
      Define<Pow>("Pow", kBinary),
      Define<Atan2>("ortolan:Atan2", kBinary),
      Decompose("Sum", LowerSum, "Add"),
      Decompose("Mean", LowerMean, "Add CastLike Div"),
  };
  return kOperators;
}

}  // namespace ortolan
