// Batch, instance and group norms need only their reductions here. The rest of them, forward and backward, is
// elementwise, and so becomes one loop with the activations and residuals around it.

#include <algorithm>

#include "kernels/elementwise/vector_math.h"
#include "kernels/index_range.h"
#include "kernels/training/gradient_kernels.h"
#include "ops/common/family.h"
#include "ops/nn/channel_statistics.h"
#include "ops/training/checks.h"

namespace ortolan {
namespace {

// A thread sums at least this many values at a time. The parts depend on the sizes alone, and are added in order.
constexpr int64_t kLeastPartValues = 16384, kMostParts = 64;

// Two sums for each column of a matrix, which is summed in parts.
class PartialSums {
 public:
  PartialSums(const Context& context, int64_t matrices, int64_t rows, int64_t columns)
      : context_(context),
        matrices_(matrices),
        rows_(rows),
        columns_(columns),
        parts_(std::clamp<int64_t>(std::min(rows / 8, rows * columns / kLeastPartValues), 1, kMostParts)),
        sums_(context, CheckedMultiply(matrices * parts_, 2 * columns)) {}

  // The body adds to zeros. Its rows are numbered through all matrices.
  void Compute(FunctionRef<void(int64_t matrix, IndexRange rows, float* first, float* second)> body) const {
    context_.ParallelFor(matrices_ * parts_, 50 + static_cast<double>(rows_ / parts_ * columns_) / 2, [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t matrix = item / parts_;
        const IndexRange own = PartOf(rows_, parts_, item % parts_);
        float* sums = sums_.data() + item * 2 * columns_;
        std::fill_n(sums, 2 * columns_, 0.0F);
        body(matrix, {matrix * rows_ + own.begin, matrix * rows_ + own.end}, sums, sums + columns_);
      }
    });
  }

  void Total(int which, Call& call, size_t output) const {
    if (!call.Wants(output)) return;
    float* totals = call.Out(output).data<float>();
    for (int64_t matrix = 0; matrix < matrices_; ++matrix, totals += columns_) {
      const float* sums = sums_.data() + (matrix * parts_ * 2 + which) * columns_;
      std::copy_n(sums, columns_, totals);
      for (int64_t part = 1; part < parts_; ++part) {
        Kernels<VectorMath>().combine(ScalarOp::kAdd, totals, 1, sums + part * 2 * columns_, 1, totals, columns_);
      }
    }
  }

 private:
  const Context& context_;
  int64_t matrices_, rows_, columns_, parts_;
  Scratch<float> sums_;
};

// Gives two outputs of one value for each channel: of the whole batch, or with "each_image" of each of its entries.
struct ChannelReduction {
  bool each_image;

  explicit ChannelReduction(const Attributes& attributes) : each_image(attributes.Flag("each_image")) {}

  void Infer(Shapes& io) const {
    io.Out(1).type = io.Out(0).type = CommonSingleType(io);
    Dims shape = BatchAndChannels(io);
    std::fill(shape.begin() + 2, shape.end(), 1);
    if (!each_image) shape[0] = 1;
    io.Out(0).shape = shape;
    io.Out(1).shape = shape;
    RequireShape(io, 1, "the input", io.Shape(0));
    RequireShape(io, 2, "the center", shape);
  }
};

// The mean and the biased variance.
struct ChannelMoments : ChannelReduction {
  using ChannelReduction::ChannelReduction;

  void Run(Call& call) const {
    const Images x = Images::Of(call.context(), call.In(0));
    const int64_t count = ElementCount(call.OutShape(0));
    const Scratch<Spread> spreads(call.context(), std::max(count, x.count * x.channels));
    std::fill_n(spreads.data(), count, Spread());
    MeasureChannels(call.context(), x, spreads.data());
    for (int64_t i = count; i < x.count * x.channels && x.pixels > 0; ++i) {
      spreads.data()[i % count].Merge(spreads.data()[i]);
    }
    std::transform(spreads.data(), spreads.data() + count, call.Out(0).data<float>(),
                   [](const Spread& spread) { return static_cast<float>(spread.mean); });
    if (!call.Wants(1)) return;
    std::transform(spreads.data(), spreads.data() + count, call.Out(1).data<float>(),
                   [](const Spread& spread) { return static_cast<float>(spread.variance()); });
  }
};

// From a gradient, an input and a center, the sums of the gradient and of gradient * (input - center).
struct ChannelSums : ChannelReduction {
  using ChannelReduction::ChannelReduction;

  void Run(Call& call) const {
    const Context& context = call.context();
    const Images dy = Images::ChannelsLastOf(context, call.In(0)), x = Images::ChannelsLastOf(context, call.In(1));
    const int64_t channels = x.channels;
    const PartialSums sums(context, each_image ? x.count : 1, each_image ? x.pixels : x.count * x.pixels, channels);
    sums.Compute([&](int64_t image, IndexRange rows, float* first, float* second) {
      const int64_t start = rows.begin * channels;
      Kernels<GradientKernels>().add_columns({rows.size(), channels, dy.tensor.data<float>() + start, channels,
                                              x.tensor.data<float>() + start, channels,
                                              call.In(2).data<float>() + image * channels, first, second});
    });
    sums.Total(0, call, 0);
    sums.Total(1, call, 1);
  }
};

// The gradients of the input, the scale and the bias of a layer norm, or without a mean of an RMS norm. The scale has
// the shape of the last axes, which are those that were normalised.
struct RowNormGrad {
  enum Input : uint8_t { kGradient, kX, kScale, kInverseDeviation, kMean };

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(kX);
    io.Out(2) = io.Out(1) = ValueInfo(io.In(kScale));
    CommonSingleType(io);
    Dims rows = io.Shape(kX);
    RequireShape(io, kGradient, "the gradient", rows);
    Require(io.Rank(kScale) <= io.Rank(kX), "the scale {} has more axes than the input {}", io.Shape(kScale), rows);
    RequireShape(io, kScale, "the scale", Dims(rows.end() - io.Rank(kScale), rows.end()));
    std::fill(rows.end() - io.Rank(kScale), rows.end(), 1);
    RequireShape(io, kInverseDeviation, "the inverse deviation", rows);
    RequireShape(io, kMean, "the mean", rows);
  }

  void Run(Call& call) const {
    Tensor dx = call.OutInPlace(0, kGradient);
    if (!dx) dx = call.Out(0);
    const int64_t columns = call.In(kScale).size();
    const PartialSums sums(call.context(), 1, call.In(kInverseDeviation).size(), columns);
    sums.Compute([&](int64_t /*matrix*/, IndexRange rows, float* scale_sums, float* bias_sums) {
      const auto from = [&](Input input, int64_t width) {
        return call.Has(input) ? call.In(input).data<float>() + rows.begin * width : nullptr;
      };
      Kernels<GradientKernels>().row_norm({rows.size(), columns, from(kGradient, columns), from(kX, columns),
                                           from(kScale, 0), from(kMean, 1), from(kInverseDeviation, 1),
                                           dx.data<float>() + rows.begin * columns, scale_sums, bias_sums});
    });
    sums.Total(0, call, 1);
    sums.Total(1, call, 2);
  }
};

// From the gradient of the result of a Softmax or a LogSoftmax along the last axis, and that result.
struct SoftmaxGrad {
  bool logarithm;

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    CommonSingleType(io);
    Require(io.Rank(0) > 0, "needs at least one axis");
    RequireShape(io, 1, "the result", io.Shape(0));
  }

  void Run(Call& call) const {
    Tensor dx = call.OutInPlace(0, 0);
    if (!dx) dx = call.Out(0);
    const int64_t length = dx.dim(-1);
    const auto kernel = logarithm ? Kernels<GradientKernels>().log_softmax : Kernels<GradientKernels>().softmax;
    const float *dy = call.In(0).data<float>(), *y = call.In(1).data<float>();
    float* result = dx.data<float>();
    call.context().ParallelFor(dx.size() / length, 40 + static_cast<double>(length), [&](Chunk chunk) {
      for (int64_t at = chunk.begin * length; at < chunk.end * length; at += length) {
        kernel(dy + at, y + at, result + at, length);
      }
    });
  }
};

}  // namespace

Operators NormGradientOps() {
  static constexpr Operator kOperators[] = {
      Define<ChannelMoments>("ortolan:ChannelMoments", {.outputs = 2, .strided = 1, .widen = Widen::kFloats}),
      Define<ChannelSums>("ortolan:ChannelSums", {.inputs = 3, .outputs = 2, .strided = 0b11, .widen = Widen::kFloats}),
      Define<RowNormGrad>("ortolan:RowNormGrad", {.inputs = {4, 5}, .outputs = 3, .widen = Widen::kFloats}),
      Define<SoftmaxGrad, false>("ortolan:SoftmaxGrad", {.inputs = 2, .widen = Widen::kFloats}),
      Define<SoftmaxGrad, true>("ortolan:LogSoftmaxGrad", {.inputs = 2, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
