// The activations that take more than one input.

#include <algorithm>
#include <limits>

#include "graph/graph.h"
#include "kernels/elementwise/scalar_kernels.h"
#include "kernels/elementwise/vector_math.h"
#include "ops/math/elementwise.h"
#include "ops/math/unary.h"

namespace ortolan {
namespace {

std::optional<float> ConstantBound(const Edge* bound, float missing) {
  if (bound == nullptr) return missing;
  if (!bound->constant || bound->constant.size() != 1 || !IsFloat(bound->constant.type())) return std::nullopt;
  return static_cast<float>(ToDouble(bound->constant));
}

struct Clip {
  static constexpr std::string_view kMakes = "CastLike";
  static bool Lower(Patch& patch) {
    if (patch.opset() >= 11) return false;
    const auto bound = [&](std::string_view name) {
      return patch.attributes().Has(name) ? patch.Scalar(patch.attributes().Float(name), patch.In(0)) : Wire();
    };
    return patch.Upgrade({patch.In(0), bound("min"), bound("max")}, {});
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Numbers(io.CommonType());
    for (const size_t input : {1, 2}) {
      if (!io.Has(input)) continue;
      Require(MayEqual(Product(io.Shape(input)), 1), "a bound must be a single value, got {}", io.In(input));
    }
  }

  std::optional<ScalarStep> AsScalar(const Node& node) const {
    constexpr float kInfinity = std::numeric_limits<float>::infinity();
    const std::optional<float> low = ConstantBound(node.In(1), -kInfinity), high = ConstantBound(node.In(2), kInfinity);
    if (!low || !high) return std::nullopt;
    return ScalarStep{{ScalarOp::kClip, *low, *high}};
  }

  void Run(Call& call) const {
    DispatchComputed(call.In(0).type(), [&]<class T> {
      using Limits = std::numeric_limits<T>;
      const T low = Bound<T>(call, 1, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
      const T high = Bound<T>(call, 2, Limits::has_infinity ? Limits::infinity() : Limits::max());
      if constexpr (std::is_same_v<T, float>) {
        MapElements(call, {{TypeOf<T>()}, TypeOf<T>(), 0.25}, [&](const Stretch& stretch) {
          Kernels<VectorMath>().activate({ScalarOp::kClip, low, high}, stretch.In<T>(0), stretch.Out<T>(),
                                         stretch.count);
        });
      } else {
        MapEach<T, T>(call, [=](T x) { return std::min(std::max(x, low), high); });
      }
    });
  }

  template <class T>
  static T Bound(const Call& call, size_t input, T bound) {
    if (call.Has(input)) Convert(call.In(input).type(), call.In(input).raw(), TypeOf<T>(), &bound, 1);
    return bound;
  }
};

struct PRelu {
  static constexpr std::string_view kMakes = "Reshape";
  // Before opset 7, a vector of slopes had one for each channel.
  static bool Lower(Patch& patch) {
    if (patch.opset() >= 7 || patch.In(1).rank() != 1 || patch.In(0).rank() <= 2) return false;
    Shape shape(*patch.In(0).rank() - 1, 1);
    shape[0] = -1;
    return patch.Upgrade({patch.In(0), patch.Op("Reshape", {patch.In(1), patch.Ints(shape)})}, {});
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = Numbers(io.CommonType());
    InferBroadcast(io);
  }

  ScalarStep AsScalar(const Node& /*node*/) const { return {{ScalarOp::kPRelu}}; }

  void Run(Call& call) const {
    DispatchComputed(call.In(0).type(), [&]<class T> {
      if constexpr (std::is_same_v<T, float>) {
        MapElements(call, {{TypeOf<T>(), TypeOf<T>()}, TypeOf<T>(), 0.25}, [](const Stretch& stretch) {
          Kernels<ScalarKernels>().apply({ScalarOp::kPRelu}, {stretch.In<T>(0)}, {stretch.In<T>(1)}, {},
                                         {stretch.Out<T>()}, 1, stretch.count);
        });
      } else {
        MapEach<T, T, T>(call, [](T x, Wrapping<T> slope) { return x < T{} ? static_cast<T>(slope * x) : x; });
      }
    });
  }
};

// gate(a) b
struct Gated {
  enum Gate : uint8_t { kSwish, kGelu };

  ScalarFunction gate;

  Gated(const Attributes& attributes, Gate kind)
      : gate(ReadUnaryFunction(attributes, kind == kSwish ? "Swish" : "Gelu")) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Floats(io.CommonType());
    Require(MayEqual(io.Shape(0), io.Shape(1)), "needs inputs of one shape, got {} and {}", io.In(0), io.In(1));
  }

  void Run(Call& call) const {
    Dispatch<float, double>(ComputedAs(call.In(0).type()), [&]<class T> {
      MapElements(call, {{TypeOf<T>(), TypeOf<T>()}, TypeOf<T>(), std::is_same_v<T, double> ? 16.0 : 1.0},
                  [&](const Stretch& stretch) {
                    T gates[kStretchBytes / sizeof(T)];
                    ApplyUnary(gate, stretch.In<T>(0), gates, stretch.count);
                    std::transform(gates, gates + stretch.count, stretch.In<T>(1), stretch.Out<T>(),
                                   [](T a, T b) { return a * b; });
                  });
    });
  }
};

}  // namespace

Operators ActivationOps() {
  static constexpr Traits kBinary = {.inputs = 2, .strided = Traits::kAllInputs};
  static constexpr Operator kOperators[] = {
      Define<Clip>("Clip", {.inputs = {1, 3}, .strided = 1}),
      Define<PRelu>("PRelu", kBinary),
      Define<Gated, Gated::kSwish>("SwiGLU", kBinary),
      Define<Gated, Gated::kGelu>("GeGLU", kBinary),
  };
  return kOperators;
}

}  // namespace ortolan
