#include "providers/cpu/ops/packed_conv.h"

#include "kernels/conv/convolution.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/nn/conv.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/fused_epilogue.h"
#include "providers/cpu/weights/linking.h"

namespace ortolan {
namespace {

constexpr Operator kConvRecord = {kPackedConv,
                                  {.inputs = {1, 2}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}};

// The kernels cut a chain where its images are small, so it should be long enough to have such a place.
constexpr size_t kLongestChain = 12;

struct Layer {
  Convolution convolution;
  Shape weights_shape;
  Owned<FilterLayout> filter;
  FusedEpilogue epilogue;
};

// One convolution, or several in a row. Its result is channels-last.
class PackedConv final : public OperationWithEpilogue, public StreamsWeights {
 public:
  PackedConv(DataType type, std::vector<Layer> layers) : type_(type), layers_(std::move(layers)) {}

  DataType type() const { return type_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const FusedEpilogue& epilogue() const override { return layers_.back().epilogue; }

  int64_t WeightBytes() const override {
    int64_t bytes = 0;
    for (const Layer& layer : layers_) bytes += layer.filter.layout.bytes();
    return bytes;
  }

  std::shared_ptr<const Operation> WithActivation(const ScalarFunction& activation) const override {
    std::vector<Layer> layers = layers_;
    layers.back().epilogue.activation = activation;
    return Share(new PackedConv(type_, std::move(layers)));
  }

  Panels FirstWeights() const override { return WeightsFrom(0); }

  std::shared_ptr<const Operation> Before(const Panels& next) const override {
    auto* copy = new PackedConv(*this);
    copy->next_ = next;
    return Share(copy);
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    Dims shape = io.Shape(0);
    for (const Layer& layer : layers_) {
      shape = layer.convolution.OutputShape(shape, ToDims(layer.weights_shape));
      if (const std::optional<Shape> known = ToShape(shape)) ElementCount(*known);
    }
    InferWithResidual(io, type_, std::move(shape));
  }

  void Run(Call& call) const override {
    const Shape order = ChannelsLast(call.In(0).rank());
    const Tensor x = DenseInOrder(call.context(), call.In(0), order);
    Destination to = MakeDestination(call, order);
    SmallVector<ConvolutionStep, kLongestChain> steps;
    Shape shape = x.shape();
    for (const Layer& layer : layers_) {
      const Window window = layer.convolution.WindowFor(shape, layer.weights_shape);
      steps.push_back({window, &layer.filter, layer.epilogue.With(nullptr), WeightsFrom(steps.size() + 1)});
      shape[1] = layer.weights_shape[0];
      for (size_t axis = 2; axis < shape.size(); ++axis)
        shape[axis] = window.axes[Window::kAxes + axis - shape.size()].output;
    }
    steps.back().epilogue.residual = to.residual_data();
    ConvolveChain(call.context(), x.data<float>(), x.dim(0), steps, to.output.data<float>());
  }

 private:
  Panels WeightsFrom(size_t layer) const {
    for (; layer < layers_.size(); ++layer) {
      if (const Panels panels = PanelsOf(layers_[layer].filter); panels.data != nullptr) return panels;
    }
    return next_;
  }

  DataType type_;
  std::vector<Layer> layers_;
  Panels next_;
};

// The input's shape, with 0 for what is not known.
Shape ExpectedShape(const ValueInfo& x, int64_t rank) {
  Shape shape(rank, 0);
  for (int64_t axis = 0; x.shape && axis < rank; ++axis) {
    if ((*x.shape)[axis].known()) shape[axis] = (*x.shape)[axis].value();
  }
  return shape;
}

}  // namespace

bool PackConv(Patch& patch, const Context& context) {
  const Wire x = patch.In(0), weights = patch.Use(StoredWeights(patch.In(1).edge())), bias = patch.Optional(2);
  if (!IsFloatConstant(weights) || (bias && !IsFloatConstant(bias))) return false;
  const Shape& shape = weights.constant()->shape();
  const int64_t rank = std::ssize(shape);
  if (rank < 3 || rank > 2 + Window::kAxes || (bias && bias.constant()->shape() != Shape{shape[0]})) return false;

  const Convolution convolution(patch.attributes());
  Dims unknown;
  while (std::ssize(unknown) < rank) unknown.push_back(Dim::UnknownSize());
  convolution.OutputShape(x.info().shape.value_or(unknown), ToDims(shape));
  const Tensor floats = Converted(context, WithoutSubnormals(context, *weights.constant()), DataType::kFloat32);
  const Window window = convolution.WindowFor(ExpectedShape(x.info(), rank), shape);
  const Filter given =
      FilterOf(floats.data<float>(), shape[0], shape[1] * convolution.groups(), convolution.groups(), window);
  const FilterPrecision precision = {CpuProvider::PrecisionOf(patch.root()), weights.type() != DataType::kFloat32};
  const Owned filter(context, given, ChooseLayout(context, given, window, ActiveIsa(), precision));
  const FusedEpilogue epilogue{
      bias ? Converted(context, WithoutSubnormals(context, *bias.constant()), DataType::kFloat32) : Tensor()};
  return patch.Replace(
      patch.Op(kConvRecord, Share(new PackedConv(patch.In(1).type(), {{convolution, shape, filter, epilogue}})), {x}));
}

bool ChainConvs(Patch& patch, const Context& /*context*/) {
  Node* before = MadeBy(patch.In(0).edge(), kPackedConv);
  if (before == nullptr || before->In(1) != nullptr) return false;
  const auto& first = static_cast<const PackedConv&>(*before->operation);
  const auto& second = static_cast<const PackedConv&>(*patch.root().operation);
  std::vector<Layer> layers = first.layers();
  layers.insert(layers.end(), second.layers().begin(), second.layers().end());
  if (layers.size() > kLongestChain || first.type() != second.type()) return false;
  patch.Absorb(*before);
  return patch.Replace(patch.Op(kConvRecord, Share(new PackedConv(first.type(), std::move(layers))),
                                {patch.Use(before->In(0)), patch.Optional(1)}));
}

}  // namespace ortolan
