// Both take the attributes of the MaxPool or AveragePool whose gradient they are.

#include <algorithm>

#include "kernels/training/gradient_kernels.h"
#include "ops/common/family.h"
#include "ops/nn/pool.h"
#include "ops/training/checks.h"

namespace ortolan {
namespace {

// Clears the channels-last `dx`, and hands over each window that has a pixel, with where its channels start in `dx`.
void SpreadWindows(const Context& context, const Images& dy, const Sliding& sliding, Tensor dx,
                   FunctionRef<void(const WindowGradient& window, int64_t output, int64_t start)> spread) {
  constexpr int64_t kMostChannels = 256;
  if (dy.tensor.size() == 0) return Zero(context, dx);
  const WindowAxes axes = sliding.Axes(dx.shape(), sliding.kernel());
  int64_t taps = 1;
  for (const WindowAxis& axis : axes) taps *= std::min(axis.kernel, axis.input);
  Require(taps <= INT32_MAX, "a window of {} pixels is too large", taps);
  const int64_t blocks = CeilDivide(dy.channels, kMostChannels), pixels = dx.SizeOfAxes(2, dx.rank());
  const Scratch<int64_t> tables(context, taps, context.threads());
  if (blocks > 1) Zero(context, dx);
  const double cycles = static_cast<double>(dy.pixels) * static_cast<double>(taps * (40 + dy.channels / blocks)) / 4;
  context.ParallelFor(dy.count * blocks, cycles, [&](Chunk chunk) {
    int64_t* offsets = tables.data(chunk.thread);
    for (int64_t task = chunk.begin; task < chunk.end; ++task) {
      const int64_t image = task / blocks, channel = task % blocks * kMostChannels;
      const int64_t start = image * pixels * dy.channels + channel;
      WindowGradient window = {offsets, 0, std::min(kMostChannels, dy.channels - channel),
                               dy.tensor.data<float>() + image * dy.pixels * dy.channels + channel,
                               dx.data<float>() + start};
      // An image that is cleared only now is still in the cache when it is added to.
      if (blocks == 1) std::fill_n(window.dx, pixels * dy.channels, 0.0F);
      for (int64_t output = 0; output < dy.pixels; ++output, window.dy += dy.channels) {
        if (output % 64 == 0) context.CheckStop();
        window.taps = 0;
        ForEachTap(axes, output, [&](int64_t /*tap*/, int64_t pixel) { offsets[window.taps++] = pixel * dy.channels; });
        if (window.taps > 0) spread(window, output, start);
      }
    }
  });
}

// Finds the maxima again, which costs less than keeping their indices.
struct MaxPoolGrad {
  Sliding sliding;

  explicit MaxPoolGrad(const Attributes& attributes) : sliding(attributes, Sliding::kMayOverhang) {}

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(1);
    CommonSingleType(io);
    RequireShape(io, 0, "the gradient", sliding.OutputShape(io.Shape(1), ToDims(sliding.kernel())));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Images x = Images::ChannelsLastOf(context, call.In(1));
    const float* values = x.tensor.data<float>();
    const auto kernel = Kernels<GradientKernels>().max_window;
    SpreadWindows(context, Images::ChannelsLastOf(context, call.In(0)), sliding, call.OutInOrder(0, x.order),
                  [&](const WindowGradient& window, int64_t, int64_t start) { kernel(window, values + start); });
  }
};

// The second input is the shape of what was pooled.
struct AveragePoolGrad {
  Sliding sliding;
  PoolProblem::Kind kind;

  explicit AveragePoolGrad(const Attributes& attributes)
      : sliding(attributes, Sliding::kMayOverhang),
        kind(attributes.Flag("count_include_pad") ? PoolProblem::kAverageWithPadding : PoolProblem::kAverage) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonSingleType(io, 0, 0);
    const Dims x = ListedShape(io, 1);
    io.Out(0).shape = x;
    RequireShape(io, 0, "the gradient", sliding.OutputShape(x, ToDims(sliding.kernel())));
  }

  void Run(Call& call) const {
    const Images dy = Images::ChannelsLastOf(call.context(), call.In(0));
    const WindowAxes axes = sliding.Axes(call.OutShape(0), sliding.kernel());
    const auto kernel = Kernels<GradientKernels>().average_window;
    SpreadWindows(call.context(), dy, sliding, call.OutInOrder(0, dy.order),
                  [&](const WindowGradient& window, int64_t output, int64_t) {
                    kernel(window, static_cast<float>(Divisor(kind, axes, output)));
                  });
  }
};

}  // namespace

Operators PoolingGradientOps() {
  static constexpr Operator kOperators[] = {
      Define<MaxPoolGrad>("ortolan:MaxPoolGrad", {.inputs = 2, .strided = 0b11, .widen = Widen::kFloats}),
      Define<AveragePoolGrad>("ortolan:AveragePoolGrad", {.inputs = 2, .strided = 1, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
