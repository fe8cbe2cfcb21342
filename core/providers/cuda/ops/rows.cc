// Softmax and the norms.

#include "providers/cuda/kernels/rows.h"

#include <algorithm>

#include "ops/common/tensors.h"
#include "ops/shape/layout.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/reduce.h"

namespace ortolan::cuda {
namespace {

struct Softmax : DeviceCode {
  int64_t axis;
  bool logarithm;

  Softmax(const Node& node, bool logarithm) : axis(node.attributes.Int("axis", -1)), logarithm(logarithm) {}

  void Run(Step& step) const override {
    const int64_t along = NormalizeAxis(axis, step.In(0).rank());
    Shape order = MemoryOrder(step.In(0));
    std::ranges::stable_partition(order, [&](int64_t each) { return each != along; });
    const Tensor x = DenseInOrder(step.stream(), step.In(0), order);
    const Rows rows = {x.type(), x.raw(), step.OutInOrder(0, order).raw(), x.size() / x.dim(along), x.dim(along)};
    step.stream().Start(SoftmaxProblem{rows, logarithm});
  }
};

struct Norm : DeviceCode {
  int64_t axis;
  float epsilon;
  bool centered;

  Norm(const Node& node, bool centered)
      : axis(node.attributes.Int("axis", -1)), epsilon(node.attributes.Float("epsilon", 1e-5F)), centered(centered) {
    Require((!node.Wants(1) && !node.Wants(2)) || node.attributes.Int("stash_type", 1) == 1,
            "its CUDA kernel gives statistics only in float32");
    const std::optional<Dims>& shape = node.In(0)->info.shape;
    const int64_t row_axes = axis < 0 ? -axis : shape ? std::ssize(*shape) - axis : 0;
    for (size_t input = 1; input < node.InputCount(); ++input) {
      const std::optional<Dims>& sizes = node.In(input)->info.shape;
      const auto leading = [&] { return std::span(*sizes).first(std::max<int64_t>(std::ssize(*sizes) - row_axes, 0)); };
      Require(sizes && Product(leading()) == 1, "its CUDA kernel needs one scale and one bias for all rows");
    }
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const DataType type = step.In(0).type() == step.In(1).type() ? step.In(0).type() : DataType::kFloat32;
    const Tensor x = Dense(stream, Converted(stream, step.In(0), type));
    const int64_t first = NormalizeAxis(axis, x.rank()), length = x.SizeOfAxes(first, x.rank());
    Shape row = x.shape();
    std::fill_n(row.begin(), first, 1);
    const auto spread = [&](size_t input) {
      return step.Has(input) ? Dense(stream, Converted(stream, step.In(input), type).BroadcastTo(row)) : Tensor();
    };
    const Tensor scale = spread(1), bias = spread(2);
    Tensor y = type == step.OutType(0) ? step.Out(0) : step.Temporary(type, x.shape());
    const auto statistic = [&](size_t output) { return step.Wants(output) ? step.Out(output).data<float>() : nullptr; };
    const Rows rows = {type, x.raw(), y.raw(), x.SizeOfAxes(0, first), length};
    stream.Start(NormProblem{rows, centered, epsilon, scale.raw(), bias.raw(), statistic(1), statistic(2)});
    step.Set(0, Converted(stream, y, step.OutType(0)));
  }
};

Tensor AsFloat32(Stream& stream, const Tensor& tensor) {
  return Dense(stream, Converted(stream, tensor, DataType::kFloat32));
}

// Input 0, dense with its channels first or last.
struct ChannelInput {
  bool channels_last;
  Shape order;
  Tensor x;

  explicit ChannelInput(Step& step) : x(step.In(0).rank() == 1 ? WithNewAxis(step.In(0), 1) : step.In(0)) {
    order = ChannelsLast(x.rank());
    channels_last = x.Permuted(order).dense();
    if (!channels_last) x = Dense(step.stream(), x);
  }

  // Inputs 1 and 2 are the scale and the bias. The moments are [images, groups], or [groups] for all images.
  void Normalize(Step& step, const Moments& moments, int64_t groups, bool each_image, float epsilon) const {
    const Tensor scales = AsFloat32(step.stream(), step.In(1)), biases = AsFloat32(step.stream(), step.In(2));
    Tensor y = channels_last && x.rank() > 2 ? step.OutInOrder(0, order) : step.Out(0);
    const int64_t channels = x.dim(1), pixels = x.SizeOfAxes(2, x.rank());
    step.stream().Start(ChannelNormProblem{x.type(), x.raw(), y.raw(), x.dim(0), channels_last ? pixels : 1, channels,
                                           channels_last ? 1 : pixels, epsilon, moments.mean.data<float>(),
                                           moments.variance.data<float>(), each_image ? groups : 0, channels / groups,
                                           scales.data<float>(), biases.data<float>(), channels / scales.size()});
  }
};

// Seen only where it could not be folded into a convolution.
struct BatchNormalization : DeviceCode {
  float epsilon;

  explicit BatchNormalization(const Node& node) : epsilon(node.attributes.Float("epsilon", 1e-5F)) {
    Require(!node.attributes.Flag("training_mode") && node.outputs.size() == 1, "its CUDA kernel does not train");
  }

  void Run(Step& step) const override {
    const Moments moments = {AsFloat32(step.stream(), step.In(3)), AsFloat32(step.stream(), step.In(4))};
    ChannelInput(step).Normalize(step, moments, step.In(1).size(), /*each_image=*/false, epsilon);
  }
};

// InstanceNormalization is this with a group for each channel.
struct GroupNormalization : DeviceCode {
  int64_t given_groups;
  float epsilon;

  explicit GroupNormalization(const Node& node)
      : given_groups(node.attributes.Int("num_groups", 0)), epsilon(node.attributes.Float("epsilon", 1e-5F)) {}

  void Run(Step& step) const override {
    const ChannelInput input(step);
    const Tensor& x = input.x;
    const int64_t groups = given_groups > 0 ? given_groups : x.dim(1);
    const Tensor grouped = x.ViewAs({x.dim(0), groups, x.dim(1) / groups, x.SizeOfAxes(2, x.rank())});
    input.Normalize(step, MomentsOf(step.stream(), grouped, {2, 3}), groups, /*each_image=*/true, epsilon);
  }
};

}  // namespace

DeviceOperators RowOperators() {
  constexpr Needs kFloats = {.floats = true};
  static constexpr DeviceOperator kOperators[] = {
      Implement<Softmax, false>("Softmax", kFloats),
      Implement<Softmax, true>("LogSoftmax", kFloats),
      Implement<Norm, true>("LayerNormalization", kFloats),
      Implement<Norm, false>("RMSNormalization", kFloats),
      Implement<BatchNormalization>("BatchNormalization", kFloats),
      Implement<GroupNormalization>("GroupNormalization", kFloats),
      Implement<GroupNormalization>("InstanceNormalization", kFloats),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
