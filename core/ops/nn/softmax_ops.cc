#include <algorithm>
#include <cmath>

#include "base/threads/pacer.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/norm/normalize.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// The base of operators that map each line along one axis to a line of the same length.
struct AlongAxis {
  // A dense [outer, length, inner] array in memory, whatever the order of the tensor's axes.
  struct Lines {
    Tensor x, y;
    int64_t outer, length, inner;

    // Hands over the start of each line, whose elements are `inner` apart.
    void ForEach(const Context& context, double cycles_per_value, FunctionRef<void(int64_t start)> body) const {
      context.ParallelFor(outer * inner, 20 + cycles_per_value * static_cast<double>(length), [&](Chunk chunk) {
        for (int64_t line = chunk.begin; line < chunk.end; ++line) body(line / inner * length * inner + line % inner);
      });
    }
  };

  int64_t axis;

  explicit AlongAxis(const Attributes& attributes) : axis(attributes.Int("axis", -1)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    CommonFloatType(io);
    NormalizeAxis(axis, io.Rank(0));
  }

  // The output keeps the input's layout, and if it can its memory.
  Lines Prepare(Call& call) const {
    Tensor y = call.OutInPlace(0, 0), x = call.In(0);
    if (!x.DenseOrder()) x = Dense(call.context(), x);
    if (!y) y = call.OutInOrder(0, *x.DenseOrder());
    const int64_t length = x.dim(axis), inner = length == 1 ? 1 : x.stride(axis), outer = x.size() / length / inner;
    return {std::move(x), std::move(y), outer, length, inner};
  }
};

// Before opset 13, all axes from `axis` on counted as one.
bool LowerFlattening(Patch& patch) {
  if (patch.opset() >= 13) return false;
  const Wire x = patch.In(0);
  int64_t axis = patch.attributes().Int("axis", 1);
  if (x.rank()) axis = NormalizeAxis(axis, *x.rank()) - *x.rank();
  if (axis == -1) return patch.Upgrade({x}, {{"axis", -1}});
  const Wire rows = patch.Op(patch.root().op, {patch.Op("Flatten", {x}, {{"axis", axis}})}, {{"axis", -1}});
  return patch.Replace(patch.Op("Reshape", {rows, patch.Op("Shape", {x})}, {{"allowzero", 1}}));
}

struct SoftmaxOperator : AlongAxis {
  bool logarithm;

  SoftmaxOperator(const Attributes& attributes, bool logarithm) : AlongAxis(attributes), logarithm(logarithm) {}

  static constexpr std::string_view kMakes = "Flatten Reshape Shape";
  static bool Lower(Patch& patch) { return LowerFlattening(patch); }

  void Run(Call& call) const {
    Lines lines = Prepare(call);
    if (lines.x.type() == DataType::kFloat32) {
      return Softmax(call.context(),
                     {lines.x.data<float>(), lines.y.data<float>(), lines.outer, lines.length, lines.inner, logarithm});
    }
    const int64_t step = lines.inner, end = lines.length * step;
    lines.ForEach(call.context(), 40, [&](int64_t start) {
      const double* x = lines.x.data<double>() + start;
      double* y = lines.y.data<double>() + start;
      int64_t best = 0;
      for (int64_t at = 0; at < end; at += step) best = x[at] > x[best] ? at : best;
      // The largest exponential is 1, so the rest are summed apart from it to keep their precision.
      const double most = x[best];
      double others = 0;
      Pacer pacer(call.context());
      for (int64_t at = 0; at < end; at += step) {
        pacer.Spend(20);
        others += std::exp(x[at] - most) - (at == best ? 1 : 0);
      }
      const double sum = 1 + others, log_sum = std::log1p(others);
      for (int64_t at = 0; at < end; at += step) {
        pacer.Spend(20);
        y[at] = logarithm ? x[at] - most - log_sum : std::exp(x[at] - most) / sum;
      }
    });
  }
};

struct Hardmax : AlongAxis {
  using AlongAxis::AlongAxis;

  static constexpr std::string_view kMakes = "Flatten Reshape Shape";
  static bool Lower(Patch& patch) { return LowerFlattening(patch); }

  void Run(Call& call) const {
    Lines lines = Prepare(call);
    const int64_t step = lines.inner, end = lines.length * step;
    Dispatch<float, double>(lines.x.type(), [&]<class T> {
      lines.ForEach(call.context(), 2, [&](int64_t start) {
        const T* x = lines.x.data<T>() + start;
        T* y = lines.y.data<T>() + start;
        int64_t best = 0;
        T most = x[0];
        for (int64_t at = 0; at < end; at += step) {
          if (!(x[at] <= most) && !std::isnan(most)) most = x[best = at];
          y[at] = 0;
        }
        y[best] = 1;
      });
    });
  }
};

struct LpNormalization : AlongAxis {
  int64_t p;

  explicit LpNormalization(const Attributes& attributes) : AlongAxis(attributes), p(attributes.Int("p", 2)) {
    Require(p == 1 || p == 2, "p must be 1 or 2, got {}", p);
  }

  void Run(Call& call) const {
    Lines lines = Prepare(call);
    Dispatch<float, double>(lines.x.type(), [&]<class T> {
      lines.ForEach(call.context(), 3, [&](int64_t start) {
        Normalize(lines.x.data<T>() + start, lines.y.data<T>() + start, lines.length * lines.inner, lines.inner);
      });
    });
  }

  template <class T>
  void Normalize(const T* x, T* y, int64_t end, int64_t step) const {
    if constexpr (std::is_same_v<T, float>) {
      // Vectors serve the usual case, unless the squares overflow or come near to vanishing.
      const VectorMath& math = Kernels<VectorMath>();
      if (const float squares = p == 2 && step == 1 ? math.dot(x, x, end) : 0;
          squares > 1e-20F && std::isfinite(squares)) {
        const float factor = 1 / std::sqrt(squares);
        return math.combine(ScalarOp::kMultiply, x, 1, &factor, 0, y, end);
      }
    }
    // Float64 is first scaled by its largest value, so that its powers neither overflow nor vanish.
    double unit = std::is_same_v<T, double> ? 0 : 1;
    for (int64_t at = 0; std::is_same_v<T, double> && at < end; at += step)
      unit = std::max<double>(unit, std::abs(x[at]));
    if (unit == 0 || std::isinf(unit)) unit = 1;
    const auto scaled = [&](int64_t at) { return std::is_same_v<T, double> ? x[at] / unit : x[at]; };
    double sum = 0;
    for (int64_t at = 0; at < end; at += step) sum += p == 1 ? std::abs(scaled(at)) : scaled(at) * scaled(at);
    const double factor = sum == 0 ? 0 : 1 / (p == 1 ? sum : std::sqrt(sum));
    for (int64_t at = 0; at < end; at += step) y[at] = static_cast<T>(scaled(at) * factor);
  }
};

}  // namespace

Operators SoftmaxOps() {
  constexpr Traits kTraits = {.strided = 1, .widen = Widen::kFloats};
  static constexpr Operator kOperators[] = {
      Define<SoftmaxOperator, false>("Softmax", kTraits),
      Define<SoftmaxOperator, true>("LogSoftmax", kTraits),
      Define<Hardmax>("Hardmax", kTraits),
      Define<LpNormalization>("LpNormalization", kTraits),
  };
  return kOperators;
}

}  // namespace ortolan
