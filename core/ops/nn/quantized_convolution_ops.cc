#include <algorithm>
#include <cmath>

#include "kernels/conv/convolution.h"
#include "kernels/index_range.h"
#include "ops/common/family.h"
#include "ops/nn/conv.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// The positions of a node's inputs.
struct Operands {
  size_t weights, x_zero, weight_zeros;
};

void RequireBytes(DataType type, std::string_view role) {
  Require(type == DataType::kInt8 || type == DataType::kUint8, "{} must be int8 or uint8, got {}", role, type);
}

// Checks a scale or a zero point, which has one value or one for each of `channels`.
void CheckParameter(const Shapes& io, size_t input, std::string_view role, DataType type, const Dim& channels = 1) {
  if (!io.Has(input)) return;
  Require(io.Type(input) == type, "{} must be {}, got {}", role, type, io.Type(input));
  Require(MayBroadcastTo(io.Shape(input), {channels}), "{} must have one value or {}, got shape {}", role, channels,
          io.Shape(input));
}

void InferIntegerConvolution(Shapes& io, const Convolution& convolution, Operands at) {
  io.Out(0).shape = convolution.OutputShape(io.Shape(0), io.Shape(at.weights));
  RequireBytes(io.Type(0), "the input");
  RequireBytes(io.Type(at.weights), "the weights");
  CheckParameter(io, at.x_zero, "x_zero_point", io.Type(0));
  CheckParameter(io, at.weight_zeros, "w_zero_point", io.Type(at.weights), io.Shape(at.weights)[0]);
}

// Subtracts the zero points from some columns of a dense int8 matrix. There is one for each row, or one in all.
Tensor Centered(const Context& context, const Tensor& matrix, IndexRange columns, const Tensor& zeros) {
  Tensor centered(DataType::kFloat32, {matrix.dim(0), columns.size()}, context.memory());
  Dispatch<int8_t, uint8_t>(matrix.type(), [&]<class T> {
    const int64_t width = columns.size(), stride = matrix.dim(1);
    const bool one_zero = !zeros || zeros.size() == 1;
    context.ParallelFor(matrix.dim(0), 10 + 0.5 * static_cast<double>(width), [&](Chunk chunk) {
      const int64_t together = one_zero && width == stride ? chunk.size() : 1;
      for (int64_t row = chunk.begin; row < chunk.end; row += together) {
        const int zero = zeros ? zeros.data<T>()[one_zero ? 0 : row] : 0;
        const T* __restrict from = matrix.data<T>() + row * stride + columns.begin;
        float* __restrict to = centered.data<float>() + row * width;
        for (int64_t i = 0; i < together * width; ++i) to[i] = static_cast<float>(from[i] - zero);
      }
    });
  });
  return centered;
}

// Whether every sum over these rows of weights is exact in float32, whatever the input and the order of its terms.
bool SumsAreExact(const Tensor& weights) {
  constexpr int64_t kMostWeight = (1 << 24) / 255, kBlock = 1 << 16;
  const int64_t depth = weights.dim(1);
  for (int64_t row = 0; row < weights.dim(0) && depth * 255 > kMostWeight; ++row) {
    const float* values = weights.data<float>() + row * depth;
    int32_t total = 0;
    for (int64_t first = 0; first < depth && total <= kMostWeight; first += kBlock) {
      const int64_t end = std::min(depth, first + kBlock);
      for (int64_t i = first; i < end; ++i) total += std::abs(static_cast<int32_t>(values[i]));
    }
    if (total > kMostWeight) return false;
  }
  return true;
}

// Computes exact integer sums with the float kernels, by taking so few input channels at a time that nothing is
// rounded.
class IntegerConvolution {
 public:
  IntegerConvolution(const Call& call, const Convolution& convolution, Operands at, Tensor sums)
      : context_(call.context()),
        convolution_(convolution),
        x_(Images::ChannelsLastOf(context_, call.In(0))),
        weights_(call.In(at.weights)),
        x_zero_(call.Has(at.x_zero) ? call.In(at.x_zero) : Tensor()),
        weight_zeros_(call.Has(at.weight_zeros) ? call.In(at.weight_zeros) : Tensor()),
        sums_(std::move(sums)) {}

  // Adds what comes of these channels of each group.
  void Add(IndexRange channels) {
    if (channels.size() == 0 || x_.tensor.size() == 0) return;
    const int64_t outputs = weights_.dim(0), inputs = weights_.dim(1), groups = convolution_.groups();
    const int64_t taps = weights_.SizeOfAxes(2, weights_.rank());
    const Tensor weights = Centered(context_, weights_.ViewAs({outputs, inputs * taps}),
                                    {channels.begin * taps, channels.end * taps}, weight_zeros_);
    const bool exact = SumsAreExact(weights);
    if (!exact && channels.size() > 1) {
      const int64_t middle = channels.begin + channels.size() / 2;
      Add({channels.begin, middle});
      return Add({middle, channels.end});
    }
    const Tensor x =
        Centered(context_, x_.tensor.Strided({x_.tensor.size() / inputs, inputs}, {inputs, 1}), channels, x_zero_);
    const WindowAxes axes = convolution_.AxesFor(x_.tensor.shape(), weights_.shape());
    const DataType type = exact && axes.size() <= Window::kAxes ? DataType::kFloat32 : DataType::kFloat64;
    Tensor y(type, sums_.shape(), x_.order, context_.memory());
    if (type == DataType::kFloat32) {
      const Filter filter = {weights.data<float>(), groups, outputs / groups, channels.size(), taps};
      const Window window = ToWindow(axes);
      const Owned packed(context_, filter, ChooseLayout(context_, filter, window, ActiveIsa(), {.plain = true}));
      Convolve(context_, x.data<float>(), x_.count, window, packed, y.data<float>());
    } else {
      Shape x_shape = x_.tensor.shape(), weights_shape = weights_.shape();
      x_shape[1] = groups * channels.size();
      weights_shape[1] = channels.size();
      convolution_.Apply(context_, Converted(context_, x, type).Strided(x_shape, DenseStrides(x_shape, x_.order)),
                         Converted(context_, weights, type).ViewAs(weights_shape), {}, y);
    }
    Dispatch<float, double>(type, [&]<class T> {
      using Whole = std::conditional_t<std::is_same_v<T, float>, int32_t, int64_t>;
      context_.ParallelFor(y.size(), 0.5, [&](Chunk chunk) {
        const T* terms = y.data<T>();
        auto* sums = reinterpret_cast<uint32_t*>(sums_.raw());  // They may wrap around.
        for (int64_t i = chunk.begin; i < chunk.end; ++i) sums[i] += static_cast<Whole>(terms[i]);
      });
    });
  }

 private:
  const Context& context_;
  const Convolution& convolution_;
  Images x_;
  Tensor weights_, x_zero_, weight_zeros_, sums_;
};

struct ConvInteger {
  static constexpr Operands kOperands = {1, 2, 3};

  Convolution convolution;

  explicit ConvInteger(const Attributes& attributes) : convolution(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kInt32;
    InferIntegerConvolution(io, convolution, kOperands);
  }

  void Run(Call& call) const {
    const Tensor sums = call.OutInOrder(0, ChannelsLast(call.In(0).rank()));
    Zero(call.context(), sums);
    IntegerConvolution(call, convolution, kOperands, sums).Add({0, call.In(1).dim(1)});
  }
};

struct QLinearConv {
  enum Input : uint8_t { kX, kXScale, kXZero, kWeights, kWeightScales, kWeightZeros, kYScale, kYZero, kBias };
  static constexpr Operands kOperands = {kWeights, kXZero, kWeightZeros};

  Convolution convolution;

  explicit QLinearConv(const Attributes& attributes) : convolution(attributes) {}

  void Infer(Shapes& io) const {
    RequireBytes(io.Out(0).type = io.Type(kYZero), "y_zero_point");
    InferIntegerConvolution(io, convolution, kOperands);
    const Dim& channels = io.Shape(kWeights)[0];
    CheckParameter(io, kXScale, "x_scale", DataType::kFloat32);
    CheckParameter(io, kWeightScales, "w_scale", DataType::kFloat32, channels);
    CheckParameter(io, kYScale, "y_scale", DataType::kFloat32);
    CheckParameter(io, kYZero, "y_zero_point", io.Type(kYZero));
    CheckParameter(io, kBias, "the bias", DataType::kInt32, channels);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Shape order = ChannelsLast(call.In(kX).rank());
    Tensor y = call.OutInOrder(0, order);
    const Tensor sums(DataType::kInt32, y.shape(), order, context.memory());
    call.Has(kBias) ? Copy(context, call.In(kBias), sums.Permuted(order)) : Zero(context, sums);
    IntegerConvolution(call, convolution, kOperands, sums).Add({0, call.In(kWeights).dim(1)});

    const int64_t channels = y.dim(1);
    const Scratch<float> factors(context, channels);
    const Tensor& scales = call.In(kWeightScales);
    const float x_scale = *call.In(kXScale).data<float>(), y_scale = *call.In(kYScale).data<float>();
    for (int64_t i = 0; i < channels; ++i)
      factors.data()[i] = x_scale * scales.data<float>()[i % scales.size()] / y_scale;
    const auto zero = static_cast<int32_t>(ToInteger(call.In(kYZero)));
    const int32_t least = (IsSigned(y.type()) ? -128 : 0) - zero;
    context.ParallelFor(y.size() / channels, 10 + static_cast<double>(channels), [&](Chunk chunk) {
      for (int64_t at = chunk.begin * channels; at < chunk.end * channels; at += channels) {
        Requantize(sums.data<int32_t>() + at, factors.data(), channels, least, zero, y.raw() + at);
      }
    });
  }

  static void Requantize(const int32_t* sums, const float* factors, int64_t count, int32_t least, int32_t zero,
                         std::byte* __restrict y) {
    constexpr float kRounder = 0x1.8p23F;  // Adding this rounds a float to an integer.
    const auto low = static_cast<float>(least), high = low + 255;
    for (int64_t i = 0; i < count; ++i) {
      const float rounded = static_cast<float>(sums[i]) * factors[i] + kRounder - kRounder;
      y[i] = static_cast<std::byte>(static_cast<int32_t>(std::min(high, std::max(low, rounded))) + zero);
    }
  }
};

}  // namespace

Operators QuantizedConvolutionOps() {
  static constexpr Operator kOperators[] = {
      Define<ConvInteger>("ConvInteger", {.inputs = {2, 4}, .strided = 1}),
      Define<QLinearConv>("QLinearConv", {.inputs = {8, 9}, .strided = 1}),
  };
  return kOperators;
}

}  // namespace ortolan
