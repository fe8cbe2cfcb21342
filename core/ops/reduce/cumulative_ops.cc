#include <algorithm>
#include <cmath>

#include "ops/math/elementwise.h"
#include "ops/reduce/lines.h"

namespace ortolan {
namespace {

struct Direction {
  bool exclusive = false, reverse = false;
};

template <class T, class Step>
void Accumulate(const Context& context, const Tensor& x, int64_t axis, Direction direction, T identity, Step step,
                double cycles, Tensor y) {
  const Lines lines{x.SizeOfAxes(0, axis), x.shape()[axis], x.SizeOfAxes(axis + 1, x.rank())};
  const int64_t stride = direction.reverse ? -lines.inner : lines.inner;
  const int64_t start = direction.reverse ? (lines.length - 1) * lines.inner : 0,
                lag = direction.exclusive ? stride : 0;
  const auto accumulate = [&](Lines::Bundle bundle) {
    const T* __restrict from = x.data<T>() + bundle.first + start;
    T* __restrict to = y.data<T>() + bundle.first + start;
    for (int64_t j = 0; j < bundle.width; ++j) to[j] = direction.exclusive ? identity : from[j];
    T running = to[0];
    constexpr int64_t kStepsBetweenStops = 1 << 14;
    for (int64_t first = 1; first < lines.length; first += kStepsBetweenStops) {
      if (first > 1) context.CheckStop();
      const int64_t end = std::min(lines.length, first + kStepsBetweenStops) * stride;
      for (int64_t at = first * stride; at != end; at += stride) {
        if (bundle.width == 1) {
          to[at] = running = step(running, from[at - lag]);
        } else {
          for (int64_t j = 0; j < bundle.width; ++j) to[at + j] = step(to[at - stride + j], from[at - lag + j]);
        }
      }
    }
  };
  // Give each thread at least a page when steps are cheap, or they would spend their time on each other's cache lines.
  lines.ForEachBundle(context, cycles, accumulate, static_cast<int64_t>(2048 / cycles));
}

struct Cumulative {
  enum Kind : uint8_t { kSum, kProduct };

  Kind kind;
  Direction direction;

  Cumulative(const Attributes& attributes, Kind kind)
      : kind(kind), direction{attributes.Flag("exclusive"), attributes.Flag("reverse")} {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Numbers(io.Type(0));
    const std::vector<int64_t> axis = io.Ints(1);
    Require(axis.size() == 1, "the axis must be a single value, got {}", axis);
    NormalizeAxis(axis[0], io.Rank(0));
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    const int64_t axis = NormalizeAxis(ToInteger(call.In(1)), x.rank());
    DispatchComputed(x.type(), [&]<class T> {
      const auto run = [&](T identity, auto step) {
        Accumulate(call.context(), x, axis, direction, identity, step, 1, call.Out(0));
      };
      if (kind == kSum) return run(0, [](Wrapping<T> a, Wrapping<T> b) -> T { return a + b; });
      run(1, [](Wrapping<T> a, Wrapping<T> b) -> T { return a * b; });
    });
  }
};

double LogOfSumOfExponentials(double a, double b) {
  // The difference of equal infinities would be NaN.
  return a == b ? a + std::log(2.0) : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

struct LogCumSumExp {
  int64_t axis;

  explicit LogCumSumExp(const Attributes& attributes) : axis(attributes.Int("axis", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Floats(io.Type(0));
    NormalizeAxis(axis, io.Rank(0));
  }

  void Run(Call& call) const {
    const Tensor x = Converted(call.context(), call.In(0), DataType::kFloat64), y = call.Temporary(x.type(), x.shape());
    Accumulate<double>(call.context(), x, NormalizeAxis(axis, x.rank()), {}, -INFINITY, LogOfSumOfExponentials, 60, y);
    ConvertInto(call.context(), y, call.Out(0));
  }
};

}  // namespace

Operators CumulativeOps() {
  static constexpr Traits kTraits = {.inputs = 2, .widen = Widen::kNumbers};
  static constexpr Operator kOperators[] = {
      Define<Cumulative, Cumulative::kSum>("CumSum", kTraits),
      Define<Cumulative, Cumulative::kProduct>("CumProd", kTraits),
      Define<LogCumSumExp>("LogCumSumExp"),
  };
  return kOperators;
}

}  // namespace ortolan
