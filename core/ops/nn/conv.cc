#include "ops/nn/conv.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "kernels/conv/convolution.h"
#include "ops/common/tensors.h"
#include "ops/linear/matmul.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

void AddToRows(const Tensor& bias, Tensor matrices) {
  const int64_t rows = matrices.dim(1), columns = matrices.dim(2);
  Dispatch<float, double>(bias.type(), [&]<class T> {
    for (int64_t row = 0; row < matrices.dim(0) * rows; ++row) {
      const T* addend = bias.data<T>() + row / rows * columns;
      T* sum = matrices.data<T>() + row * columns;
      for (int64_t column = 0; column < columns; ++column) sum[column] += addend[column];
    }
  });
}

}  // namespace

int64_t GroupCount(const Attributes& attributes, std::string_view name) {
  const int64_t count = attributes.Int(name, 1);
  Require(count >= 1 && count <= Sliding::kLargest, "{} must be from 1 to {}, got {}", name, Sliding::kLargest, count);
  return count;
}

Convolution::Convolution(const Attributes& attributes)
    : sliding_(attributes), groups_(GroupCount(attributes, "group")), fast_methods_(attributes.Flag(kFastMethods)) {
  Require(!attributes.Has("ceil_mode"), "a convolution has no attribute ceil_mode");
}

Dims Convolution::OutputShape(const Dims& x, const Dims& weights) const {
  Require(x.size() >= 3, "needs an input of shape [batch, channels, size, ...], got {}", x);
  Require(weights.size() == x.size(), "the input {} and the weights {} must have the same rank", x, weights);
  Require(MayEqual(x[1], weights[1] * groups_),
          "the input {} has {} channels, but the weights {} with group={} take {}", x, x[1], weights, groups_,
          weights[1] * groups_);
  Require(!weights[0].known() || weights[0].value() % groups_ == 0,
          "the {} output channels of the weights do not divide into {} groups", weights[0], groups_);
  Dims shape = sliding_.OutputShape(x, Spatial(weights));
  shape[1] = weights[0];
  return shape;
}

WindowAxes Convolution::AxesFor(std::span<const int64_t> x_shape, std::span<const int64_t> weights_shape) const {
  return sliding_.Axes(x_shape, Spatial(weights_shape));
}

Window Convolution::WindowFor(std::span<const int64_t> x_shape, std::span<const int64_t> weights_shape) const {
  return ToWindow(AxesFor(x_shape, weights_shape));
}

void Convolution::Apply(const Context& context, const Tensor& x, const Tensor& weights, const Tensor& bias,
                        Tensor y) const {
  const Images images = Images::ChannelsLastOf(context, x);
  const WindowAxes axes = AxesFor(x.shape(), weights.shape());
  if (x.type() == DataType::kFloat32 && axes.size() <= Window::kAxes) {
    const Window window = ToWindow(axes);
    const Tensor dense = Dense(context, weights);
    const Filter given = FilterOf(dense.data<float>(), y.dim(1), x.dim(1), groups_, window);
    const Owned filter(context, given, ChooseLayout(context, given, window, ActiveIsa(), {.plain = !fast_methods_}));
    const Tensor dense_bias = bias ? Dense(context, bias) : bias;
    return Convolve(context, images.tensor.data<float>(), images.count, window, filter, y.data<float>(),
                    {.bias = bias ? dense_bias.data<float>() : nullptr});
  }
  const int64_t outputs = y.SizeOfAxes(2, y.rank()), taps = weights.SizeOfAxes(2, weights.rank());
  const auto run = static_cast<int64_t>(weights.dim(1) * SizeOf(x.type()));
  const auto unfold = [&](int64_t output, std::byte* row) {
    if (run == 0) return;
    std::memset(row, 0, groups_ * taps * run);
    ForEachTap(axes, output % outputs, [&](int64_t tap, int64_t pixel) {
      const std::byte* from = images.tensor.raw() + (output / outputs * images.pixels + pixel) * groups_ * run;
      for (int64_t group = 0; group < groups_; ++group) {
        std::memcpy(row + (group * taps + tap) * run, from + group * run, run);
      }
    });
  };
  ConvolveUnfolded(context, unfold, groups_, weights, bias, std::move(y));
}

void ConvolveUnfolded(const Context& context, FunctionRef<void(int64_t, std::byte*)> unfold, int64_t groups,
                      const Tensor& weights, const Tensor& bias, Tensor y) {
  constexpr int64_t kStripElements = 1 << 18, kLeastStripRows = 192;
  const int64_t outputs = weights.dim(0) / groups, depth = weights.SizeOfAxes(1, weights.rank());
  const int64_t pixels = y.size() / y.dim(1), width = groups * depth;
  const int64_t strip = std::min(pixels, std::max(kLeastStripRows, kStripElements / (width + y.dim(1))));
  const Tensor matrices = Reshaped(context, weights.Permuted(ChannelsLast(weights.rank())), {groups, outputs, depth});
  const Tensor right = Dense(context, matrices.Permuted(Shape{0, 2, 1}));
  const Tensor dense_bias = bias ? Dense(context, bias) : bias;
  Tensor unfolded(y.type(), {strip, groups, depth}, context.memory());
  for (int64_t first = 0; first < pixels; first += strip) {
    context.CheckStop();
    const int64_t rows = std::min(strip, pixels - first);
    context.ParallelFor(rows, 100 + 2 * static_cast<double>(width), [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        unfold(first + row, unfolded.raw() + row * width * SizeOf(y.type()));
      }
    });
    const Tensor products(y.type(), {groups, rows, outputs}, context.memory());
    MultiplyMatrices(context, unfolded.Sliced(0, 0, rows).Permuted(Shape{1, 0, 2}), right, products);
    if (bias) AddToRows(dense_bias, products);
    Copy(context, products, y.Strided(products.shape(), {outputs, y.dim(1), 1}, first * y.dim(1)));
  }
}

}  // namespace ortolan
