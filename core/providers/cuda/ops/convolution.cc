// Convolutions and pooling. They read any layout and give channels last, as on the CPU.

#include <algorithm>

#include "ops/common/tensors.h"
#include "ops/nn/conv.h"
#include "ops/nn/transposed_conv.h"
#include "ops/shape/layout.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/kernels/windows.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/multiply.h"

namespace ortolan::cuda {
namespace {

// Enough rows for a product to fill any GPU, without taking much of its memory.
constexpr int64_t kMostUnfoldedBytes = int64_t{64} << 20;

void RequireFewAxes(size_t axes) {
  Require(axes >= 1 && axes <= Window::kAxes, "its CUDA kernel needs from 1 to {} spatial axes", Window::kAxes);
}

void RequireFewAxesOfWeights(const Node& node) {
  const std::optional<Dims>& weights = node.In(1)->info.shape;
  RequireFewAxes(weights ? weights->size() - 2 : node.attributes.Ints("kernel_shape").size());
}

bool IsPointwise(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.output == axis.input;
  });
}

// `packed_channels` must be a multiple of the pack for channels to move in packs.
Images ImagesOf(const Tensor& x, const Window& window, int64_t packed_channels) {
  Images images{x.type(), x.raw(), x.dim(1), x.stride(0), x.stride(1), {}, window};
  std::ranges::copy(Spatial(x.strides()), std::end(images.strides) - (x.rank() - 2));
  images.packed = packed_channels % kPack == 0 && LiesInPacks(x, 1, kPack);
  return images;
}

// [batch, pixels, channels], or no tensor if that takes a copy.
Tensor AsPixels(const Tensor& x) {
  return x.Permuted(ChannelsLast(x.rank())).ViewAs({x.dim(0), x.SizeOfAxes(2, x.rank()), x.dim(1)});
}

struct Conv : DeviceCode {
  Convolution convolution;
  ScalarFunction activation;

  explicit Conv(const Node& node)
      : convolution(node.attributes), activation(node.op == "Conv" ? ScalarFunction() : ActivationIn(node.attributes)) {
    RequireFewAxesOfWeights(node);
  }

  bool IsDepthwise(const Shape& weights) const { return convolution.groups() > 1 && weights[1] == 1; }

  // [outputs, taps, inputs], or [taps, outputs] if depthwise.
  Shape OrderOf(size_t input, const Shape& shape) const override {
    if (input != 1) return {};
    Shape order = ChannelsLast(std::ssize(shape));
    if (IsDepthwise(shape)) std::rotate(order.begin(), order.begin() + 1, order.end());
    return order;
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor& x = step.In(0);
    const Tensor weights = DenseInOrder(stream, step.In(1), OrderOf(1, step.In(1).shape()));
    const Tensor bias = step.Has(2) ? Dense(stream, step.In(2)) : Tensor();
    const Window window = convolution.WindowFor(x.shape(), weights.shape());
    const Tensor output = step.OutInOrder(0, ChannelsLast(x.rank()));
    Tensor y = AsPixels(output);
    if (IsDepthwise(weights.shape())) {
      SlideProblem problem{ImagesOf(x, window, x.dim(1)), SlideProblem::kConvolve, y.raw(),    y.dim(0) * y.dim(1),
                           y.dim(2) / x.dim(1),           weights.raw(),           bias.raw(), activation};
      problem.x.packed &= problem.outputs_per_channel == 1 && Aligned(weights, kPack) && Aligned(y, kPack);
      return stream.Start(problem);
    }
    if (IsPointwise(window) || !ConvolveByCudnn(step, weights, output)) MultiplyRows(step, window, weights, y);
    if (bias || activation.op != ScalarOp::kIdentity)
      MapInto(stream, {activation, MapProblem::kActivatedSum}, {y, bias}, y);
  }

  bool ConvolveByCudnn(Step& step, const Tensor& weights, const Tensor& y) const {
    DnnStream* const dnn = step.settings().cudnn ? step.stream().dnn() : nullptr;
    if (dnn == nullptr) return false;
    const Tensor x = DenseInOrder(step.stream(), step.In(0), ChannelsLast(y.rank()));
    const bool tensor_cores = x.type() != DataType::kFloat32 || step.settings().tensor_float32;
    return dnn->Convolve({x, weights, y, convolution.AxesFor(x.shape(), weights.shape()), tensor_cores},
                         step.stream().arena());
  }

  void MultiplyRows(Step& step, const Window& window, const Tensor& weights, const Tensor& y) const {
    const Tensor& x = step.In(0);
    const int64_t groups = convolution.groups(), outputs = y.dim(2) / groups;
    const int64_t depth = weights.SizeOfAxes(1, weights.rank()), pixels = y.dim(0) * y.dim(1);
    const Tensor columns =
        weights.Permuted(ChannelsLast(weights.rank())).ViewAs({groups, outputs, depth}).Permuted(Shape{0, 2, 1});
    if (const Tensor rows = IsPointwise(window) && groups == 1 ? AsPixels(x) : Tensor()) {
      return Multiply(step, rows, Selected(columns, 0, 0), y);
    }
    const int64_t row_bytes = std::max<int64_t>(groups * depth * static_cast<int64_t>(SizeOf(x.type())), 1);
    const int64_t most = std::clamp<int64_t>(kMostUnfoldedBytes / row_bytes, 1, pixels);
    Tensor rows = step.Temporary(x.type(), {most, groups, depth});
    const Tensor results = y.ViewAs({pixels, groups, outputs});
    for (int64_t first = 0; first < pixels; first += most) {
      const int64_t count = std::min(most, pixels - first);
      const auto by_group = [&](const Tensor& all, int64_t start) {
        return all.Sliced(0, start, count).Permuted(Shape{1, 0, 2});
      };
      step.stream().Start(UnfoldProblem{ImagesOf(x, window, weights.dim(1)), rows.raw(), groups, first, count});
      Multiply(step, by_group(rows, 0), columns, by_group(results, first));
    }
  }
};

// One product gives what each pixel adds under each tap, and a kernel then folds those windows together.
struct ConvTranspose : DeviceCode {
  TransposedSliding geometry;

  explicit ConvTranspose(const Node& node) : geometry(node.attributes) { RequireFewAxesOfWeights(node); }

  // [inputs, taps, outputs of a group]
  Shape OrderOf(size_t input, const Shape& shape) const override {
    return input == 1 ? ChannelsLast(std::ssize(shape)) : Shape();
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Shape order = ChannelsLast(step.In(0).rank());
    const Tensor x = DenseInOrder(stream, step.In(0), order), &weights = step.In(1), y = step.OutInOrder(0, order);
    const Tensor bias = step.Has(2) ? Dense(stream, step.In(2)) : Tensor();
    const Window window = ToWindow(geometry.WindowsOn(y.shape(), x.shape(), weights.shape()));
    const int64_t groups = geometry.groups, inputs = x.dim(1) / groups, width = weights.SizeOfAxes(1, x.rank());
    const Tensor matrices = Dense(stream, weights.Permuted(order)).ViewAs({groups, inputs, width});
    const int64_t pixels = x.SizeOfAxes(2, x.rank()), image_bytes = pixels * groups * width * int64_t{sizeof(float)};
    const int64_t most = std::max<int64_t>(kMostUnfoldedBytes / std::max<int64_t>(image_bytes, 1), 1);
    for (int64_t first = 0; first < x.dim(0); first += most) {
      const int64_t count = std::min(most, x.dim(0) - first);
      const Tensor rows = x.Sliced(0, first, count).Permuted(order).ViewAs({count * pixels, groups, inputs});
      const Tensor products = step.Temporary(DataType::kFloat32, {count * pixels, groups, width});
      Multiply(step, rows.Permuted(Shape{1, 0, 2}), matrices, products.Permuted(Shape{1, 0, 2}));
      Tensor part = y.Sliced(0, first, count);
      stream.Start(FoldProblem{y.type(), products.data<float>(), bias.raw(), part.raw(), part.size() / y.dim(1), groups,
                               y.dim(1), window});
    }
  }
};

struct Pool : DeviceCode {
  Sliding sliding;
  SlideProblem::Kind kind;

  Pool(const Node& node, SlideProblem::Kind plain_kind)
      : sliding(node.attributes, Sliding::kMayOverhang), kind(plain_kind) {
    if (kind == SlideProblem::kAverage && node.attributes.Flag("count_include_pad")) {
      kind = SlideProblem::kAverageWithPadding;
    }
    RequireFewAxes(sliding.kernel().size());
    Require(!node.Wants(1), "its CUDA kernel gives no indices");
  }

  void Run(Step& step) const override {
    const Tensor& x = step.In(0);
    Tensor y = step.OutInOrder(0, ChannelsLast(x.rank()));
    Images images = ImagesOf(x, ToWindow(sliding.Axes(x.shape(), sliding.kernel())), x.dim(1));
    images.packed &= Aligned(y, kPack);
    step.stream().Start(SlideProblem{images, kind, y.raw(), y.size() / y.dim(1)});
  }
};

}  // namespace

DeviceOperators ConvolutionOperators() {
  constexpr Needs kFloats = {.floats = true};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Conv>("Conv", kHeavy),
      Implement<Conv>(kActivatedConv, kHeavy),
      Implement<ConvTranspose>("ConvTranspose", kHeavy),
      Implement<Pool, SlideProblem::kMax>("MaxPool", kFloats),
      Implement<Pool, SlideProblem::kAverage>("AveragePool", kFloats),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
