#include "providers/cpu/ops/packed_conv.h"

#include <array>

#include "kernels/conv/convolution.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/nn/conv.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/packed_product.h"

namespace ortolan {
namespace {

constexpr Operator kConvRecord = {kPackedConv,
                                  {.inputs = {3, Arity::kAny},
                                   .strided = Traits::kAllInputs,
                                   .widen = Widen::kFloats,
                                   .packed = ~0U << kPackedWeights}};

// The kernels split a chain at its small images, so a chain should be long enough to contain one.
constexpr size_t kLongestChain = 12;

struct Layer {
  Convolution convolution;
  Shape weights_shape;
  FusedEpilogue epilogue;
};

// One convolution, or a chain of them, with a result that is channels-last. The inputs from kPackedWeights on are the
// filters of the layers.
class PackedConv final : public OperationWithEpilogue, public PrefetchesWeights {
 public:
  PackedConv(DataType type, std::vector<Layer> layers) : type_(type), layers_(std::move(layers)) {}

  DataType type() const { return type_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const FusedEpilogue& epilogue() const override { return layers_.back().epilogue; }
  int64_t spatial_axes() const override { return std::ssize(layers_.back().weights_shape) - 2; }

  std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue epilogue) const override {
    std::vector<Layer> layers = layers_;
    layers.back().epilogue = std::move(epilogue);
    return Share(new PackedConv(type_, std::move(layers)));
  }

  Panels FirstWeights(const Node& node) const override {
    Panels first;
    for (size_t input = kPackedWeights; first.data == nullptr && input < node.InputCount(); ++input) {
      first = PanelsOf(AsPacked<FilterLayout>(node.In(input)->constant));
    }
    return first;
  }

  std::shared_ptr<const Operation> Prefetching(const Panels& next) const override {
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
    const bool channels_first = call.In(0).dense() && !call.In(0).Permuted(order).dense() &&
                                AsPacked<FilterLayout>(call.In(kPackedWeights)).layout.takes_channels_first();
    const Tensor x = channels_first ? call.In(0) : DenseInOrder(call.context(), call.In(0), order);
    Destination to = MakeDestination(call, order, epilogue());
    std::array<PackedFilter, kLongestChain> filters;
    SmallVector<ConvolutionStep, kLongestChain> steps;
    Shape shape = x.shape();
    for (const Layer& layer : layers_) {
      const Window window = layer.convolution.WindowFor(shape, layer.weights_shape);
      PackedFilter& filter = filters[steps.size()] = AsPacked<FilterLayout>(call.In(kPackedWeights + steps.size()));
      steps.push_back({window, &filter, layer.epilogue.With(nullptr)});
      shape[1] = layer.weights_shape[0];
      for (size_t axis = 2; axis < shape.size(); ++axis)
        shape[axis] = window.axes[Window::kAxes + axis - shape.size()].output;
    }
    steps[0].channels_first = channels_first;
    Panels next = next_;
    for (size_t i = steps.size(); i-- > 0;) {
      steps[i].next = next;
      if (const Panels own = PanelsOf(filters[i]); own.data != nullptr) next = own;
    }
    steps.back().epilogue = epilogue().With(to.residual_data());
    ConvolveChain(call.context(), x.data<float>(), x.dim(0), steps, to.output.data<float>());
  }

 private:
  DataType type_;
  std::vector<Layer> layers_;
  Panels next_;
};

// Keeps the latest piece, since the choice of a layout seldom needs more than the first, with which packing starts.
class FilterInPieces final : public FilterReader {
 public:
  FilterInPieces(const Context& context, const Tensor& weights) : weights_(weights) {
    Shape multiples = weights.shape();
    multiples[0] = 1, multiples[1] = 2;
    pieces_ = PiecesOf(context, weights, multiples);
  }

  size_t pieces() const override { return pieces_.size(); }

  FilterPiece Read(size_t index) override {
    const WeightPiece& piece = pieces_[index];
    if (!floats_ || index != latest_) {
      floats_ = {};
      floats_ = Converted(piece.context, WithoutSubnormals(piece.context, Dense(piece.context, piece.Read()), weights_),
                          DataType::kFloat32);
      latest_ = index;
    }
    return {floats_.data<float>(), piece.Along(0), piece.Along(1), weights_.SizeOfAxes(2, weights_.rank())};
  }

 private:
  Tensor weights_, floats_;
  std::vector<WeightPiece> pieces_;
  size_t latest_ = 0;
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
  const Shape image = ExpectedShape(x.info(), rank);
  const Wire filter = patch.Constant(Derived({Format("pack for {}", image), &patch.root(), {*weights.constant()}}, [&] {
    Window window = convolution.WindowFor(image, shape);
    // Padding alone may give outputs to an axis whose size is not known.
    for (WindowAxis& axis : window.axes) axis.output = axis.input > 0 ? axis.output : 0;
    FilterInPieces stored(context, *weights.constant());
    Filter given = FilterOf(nullptr, shape[0], shape[1] * convolution.groups(), convolution.groups(), window);
    given.reader = &stored;
    const FilterPrecision precision = {CpuProvider::PrecisionOf(patch.root()), weights.type() != DataType::kFloat32};
    const FilterLayout layout = ChooseLayout(context, given, window, ActiveIsa(), precision);
    return PackedOnce(context, {"filter", nullptr, {*weights.constant()}}, layout,
                      [&](std::byte* to) { Pack(context, given, layout, to); });
  }));
  const FusedEpilogue epilogue{
      bias ? Converted(context, WithoutSubnormals(context, *bias.constant()), DataType::kFloat32) : Tensor()};
  return patch.Replace(patch.Op(
      kConvRecord, Share(new PackedConv(patch.In(1).type(), {{convolution, shape, epilogue}})), {x, {}, filter}));
}

bool ChainConvs(Patch& patch, const Context& /*context*/) {
  Node* before = MadeBy(patch.In(0).edge(), kPackedConv);
  if (before == nullptr || before->In(kPackedResidual) != nullptr) return false;
  const auto& first = static_cast<const PackedConv&>(*before->operation);
  const auto& second = static_cast<const PackedConv&>(*patch.root().operation);
  std::vector<Layer> layers = first.layers();
  layers.insert(layers.end(), second.layers().begin(), second.layers().end());
  if (layers.size() > kLongestChain || first.type() != second.type()) return false;
  patch.Absorb(*before);
  Wires inputs = InputsOf(patch, *before);
  inputs[kPackedResidual] = patch.Optional(kPackedResidual);
  for (size_t input = kPackedWeights; input < patch.InputCount(); ++input) inputs.push_back(patch.In(input));
  return patch.Replace(patch.Op(kConvRecord, Share(new PackedConv(first.type(), std::move(layers))), inputs));
}

}  // namespace ortolan
