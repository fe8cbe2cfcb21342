#include "providers/cpu/rules/int8_rules.h"

#include <algorithm>

#include "kernels/gemm/epilogue.h"
#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/ops/packed_int8.h"

namespace ortolan {
namespace {

constexpr DataType kFloat = DataType::kFloat32;
// A product of floats does not wrap around, so int32 sums replace it only up to the depth at which they cannot
// overflow.
constexpr int64_t kDeepestExactProduct = INT32_MAX / (255 * 255);

bool IsScalarOf(const Edge* edge, DataType type) {
  const ValueInfo& info = edge->info;
  return info.type == type && info.shape && info.shape->size() <= 1 && Product(*info.shape) == 1;
}

// Whether `x` is int8 or uint8 with one scale and one zero point. Either of those may be null.
bool IsPerTensorInt8(const Edge* x, const Edge* scale, const Edge* zero) {
  return Is8Bit(x->info.type) && (scale == nullptr || IsScalarOf(scale, kFloat)) &&
         (zero == nullptr || IsScalarOf(zero, x->info.type));
}

// Only for constant parameters, with a scale in the range where dequantising and quantising again changes no value.
std::optional<QuantParams> QuantParamsOf(const Edge* integers, const Edge* scale, const Edge* zero) {
  if (!IsPerTensorInt8(integers, scale, zero) || !scale->constant || (zero != nullptr && !zero->constant))
    return std::nullopt;
  const float step = *scale->constant.data<float>();
  if (!(step > 1e-15F && step < 1e15F)) return std::nullopt;
  return QuantParams{step, zero != nullptr ? static_cast<int32_t>(ToInteger(zero->constant)) : 0,
                     IsSigned(integers->info.type)};
}

std::optional<QuantParams> ParamsOfQuantize(const Node& node) {
  if (node.In(0)->info.type != kFloat || node.attributes.Type("precision", kFloat) != kFloat) return std::nullopt;
  return QuantParamsOf(node.outputs.front(), node.In(1), node.In(2));
}

// `node` may be null.
std::optional<QuantParams> ParamsOfDequantize(const Node* node) {
  return node != nullptr ? QuantParamsOf(node->In(0), node->In(1), node->In(2)) : std::nullopt;
}

bool IsConvolution(const Patch& patch) { return patch.root().op.find("Conv") != std::string::npos; }

// Whether the zero point is the type's lowest value. Such a tensor is usually the result of a Relu, and has small
// values.
bool IsNeverNegative(const Edge* integers, const Edge* zero) {
  if (zero == nullptr) return !IsSigned(integers->info.type);
  return zero->constant &&
         ToInteger(zero->constant) == QuantParams{.is_signed = IsSigned(integers->info.type)}.lowest();
}

// Describes a layer of constant weights, and appends those, packed, to the four `inputs` before them. The zero point
// and the scale may each be null, a scalar, or one for each column.
std::optional<Int8Layer> PackLayer(Patch& patch, const Context& context, const Tensor& weights, const Edge* zero,
                                   const Edge* scale, Wires& inputs) {
  if (!weights || !Is8Bit(weights.type()) || weights.size() == 0) return std::nullopt;
  std::optional<Convolution> convolution;
  if (IsConvolution(patch)) {
    if (weights.rank() < 3 || weights.rank() > 2 + Window::kAxes) return std::nullopt;
    Dims unknown;
    while (std::ssize(unknown) < weights.rank()) unknown.push_back(Dim::UnknownSize());
    convolution.emplace(patch.attributes()).OutputShape(unknown, ToDims(weights.shape()));
  } else if (weights.rank() != 2) {
    return std::nullopt;
  }
  const int64_t columns = weights.dim(convolution ? 0 : 1);
  const Tensor zeros = BroadcastConstant(context, zero, DataType::kInt32, columns),
               scales = BroadcastConstant(context, scale, kFloat, columns);
  if (!zeros || !scales || (zero != nullptr && zero->info.type != weights.type())) return std::nullopt;
  Int8Layer layer = {.convolution = std::move(convolution), .weights_shape = weights.shape(), .weight_scales = scales};
  const bool small_inputs = IsNeverNegative(inputs[Int8Layer::kX].edge(), inputs[Int8Layer::kZero].edge());
  inputs.push_back(patch.Constant(PackedInt8::Pack(context, layer, weights, zeros, small_inputs)));
  return layer;
}

// If a Relu or Clip makes `value`, the patch absorbs it and `value` becomes its input.
ScalarFunction SkipClamp(Patch& patch, Edge*& value) {
  Node* node = value->producer();
  const std::optional<ScalarFunction> activation = node != nullptr ? ActivationOf(*node) : std::nullopt;
  if (!activation || activation->op != ScalarOp::kClip) return {};
  patch.Absorb(*node);
  value = node->In(0);
  return *activation;
}

const Int8Layer* SoleLayer(const Edge* edge, Int8Epilogue::Output output) {
  const auto* operation = SoleProducer<PackedInt8>(edge);
  const bool fits = operation != nullptr && operation->layer().epilogue.output == output &&
                    edge->producer()->In(Int8Layer::kResidual) == nullptr;
  return fits ? &operation->layer() : nullptr;
}

}  // namespace

bool PackIntegerLayer(Patch& patch, const Context& context) {
  const Node& node = patch.root();
  if (!IsPerTensorInt8(node.In(0), nullptr, node.In(2))) return false;
  Wires inputs = {patch.In(0), {}, {}, patch.Optional(2)};
  std::optional<Int8Layer> layer = PackLayer(patch, context, node.In(1)->constant, node.In(3), nullptr, inputs);
  return layer && patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool PackQLinearLayer(Patch& patch, const Context& context) {
  enum : uint8_t { kX, kXScale, kXZero, kWeights, kWeightScales, kWeightZeros, kYScale, kYZero, kBias };
  const Node& node = patch.root();
  const std::optional<QuantParams> params = QuantParamsOf(node.outputs.front(), node.In(kYScale), node.In(kYZero));
  if (!params || !IsPerTensorInt8(node.In(kX), node.In(kXScale), node.In(kXZero))) return false;
  Wires inputs = {patch.In(kX), {}, patch.In(kXScale), patch.In(kXZero)};
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, node.In(kWeights)->constant, node.In(kWeightZeros), node.In(kWeightScales), inputs);
  if (!layer) return false;
  layer->offsets = BroadcastConstant(context, node.In(kBias), DataType::kInt32, layer->columns());
  layer->epilogue = {.output = Int8Epilogue::kInt8, .params = *params};
  return layer->offsets && patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool PackDequantizedLayer(Patch& patch, const Context& context) {
  const Node &node = patch.root(), *x = MadeBy(node.In(0), "DequantizeLinear");
  if (x == nullptr || node.In(0)->info.type != kFloat || !IsPerTensorInt8(x->In(0), x->In(1), x->In(2))) return false;
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(node.In(1));
  if (!weights || node.In(1)->info.type != kFloat || weights->integers->constant.rank() < 2) return false;
  const Tensor& integers = weights->integers->constant;
  const int64_t axis = IsConvolution(patch) || weights->transposed ? 0 : 1, columns = integers.dim(axis);
  const Wire bias = patch.Optional(2);
  if (!weights->VariesOnlyAlong(axis) || integers.size() / columns > kDeepestExactProduct ||
      (bias && (!bias.constant() || bias.type() != kFloat || bias.constant()->shape() != Shape{columns}))) {
    return false;
  }
  Wires inputs = {patch.Use(x->In(0)), {}, patch.Use(x->In(1)), patch.Use(x->In(2))};
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, weights->transposed ? integers.Permuted(Shape{1, 0}) : integers, weights->zero,
                weights->scale, inputs);
  if (!layer) return false;
  layer->epilogue.output = Int8Epilogue::kFloats;
  if (bias) layer->fused.bias = *bias.constant();
  return patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool FuseScales(Patch& patch, const Context& context) {
  for (const size_t side : {0, 1}) {
    Node* cast = patch.In(side).type() == kFloat ? MadeBy(patch.In(side).edge(), "Cast") : nullptr;
    const Int8Layer* sums = cast != nullptr ? SoleLayer(cast->In(0), Int8Epilogue::kSums) : nullptr;
    if (sums == nullptr) continue;
    Node& node = *cast->In(0)->producer();
    const Wire factor = patch.In(1 - side), one = patch.Constant(Tensor::Scalar(1.0F));
    // The ways to split the factor into the input's scale and the weights' scales.
    std::vector<std::pair<Edge*, const Edge*>> splits = {{one.edge(), factor.edge()}};
    if (const Node* product = MadeBy(factor.edge(), "Mul")) {
      splits.insert(splits.end(), {{product->In(0), product->In(1)}, {product->In(1), product->In(0)}});
    }
    splits.emplace_back(factor.edge(), one.edge());
    for (const auto& [scale, weight_scales] : splits) {
      Int8Layer layer = *sums;
      layer.weight_scales = ByColumn(context, weight_scales, node);
      if (!layer.weight_scales || !IsScalarOf(scale, kFloat)) continue;
      layer.epilogue.output = Int8Epilogue::kFloats;
      patch.Absorb(*cast);
      patch.Absorb(node);
      Wires inputs = InputsOf(patch, node);
      inputs[Int8Layer::kScale] = patch.Use(scale);
      return patch.Replace(PackedInt8::Add(patch, std::move(layer), inputs));
    }
  }
  return false;
}

bool FuseQuantization(Patch& patch, const Context& /*context*/) {
  Edge* value = patch.In(0).edge();
  const ScalarFunction activation = SkipClamp(patch, value);
  const std::optional<QuantParams> params = ParamsOfQuantize(patch.root());
  const Int8Layer* floats = SoleLayer(value, Int8Epilogue::kFloats);
  if (!params || floats == nullptr) return false;
  Int8Layer layer = *floats;
  layer.fused.activation = activation;
  layer.epilogue = {.output = Int8Epilogue::kInt8, .params = *params};
  patch.Absorb(*value->producer());
  return patch.Replace(PackedInt8::Add(patch, std::move(layer), InputsOf(patch, *value->producer())));
}

bool FuseQuantizedResidual(Patch& patch, const Context& /*context*/) {
  Edge* total = patch.In(0).edge();
  const ScalarFunction activation = SkipClamp(patch, total);
  const std::optional<QuantParams> params = ParamsOfQuantize(patch.root());
  Node* add = MadeBy(total, "Add");
  for (size_t side = 0; params && add != nullptr && side < 2; ++side) {
    Node *own = MadeBy(add->In(side), "DequantizeLinear"), *other = MadeBy(add->In(1 - side), "DequantizeLinear");
    const std::optional<QuantParams> residual_params = ParamsOfDequantize(other);
    const Int8Layer* quantized = own != nullptr ? SoleLayer(own->In(0), Int8Epilogue::kInt8) : nullptr;
    if (!quantized || !residual_params || add->In(side)->readers().size() > 1 ||
        ParamsOfDequantize(own) != quantized->epilogue.params)
      continue;
    const std::optional<Dims>&shape = own->In(0)->info.shape, &other_shape = other->In(0)->info.shape;
    if (shape && other_shape && !MayEqual(*shape, *other_shape)) continue;
    if (!shape || shape != other_shape) patch.KeepFallback();

    Int8Layer layer = *quantized;
    layer.epilogue.residual_params = *residual_params;
    layer.epilogue.total_params = *params;
    layer.epilogue.total_activation = activation;
    Node& node = *own->In(0)->producer();
    for (Node* inner : {add, own, &node}) patch.Absorb(*inner);
    if (add->In(1 - side)->readers().size() == 1) patch.Absorb(*other);
    Wires inputs = InputsOf(patch, node);
    inputs[Int8Layer::kResidual] = patch.Use(other->In(0));
    return patch.Replace(PackedInt8::Add(patch, std::move(layer), inputs));
  }
  return false;
}

bool StayQuantized(Patch& patch, const Context& /*context*/) {
  constexpr std::string_view kPicking[] = {"MaxPool", "Reshape",   "Transpose", "Flatten",
                                           "Squeeze", "Unsqueeze", "Slice",     "Gather"};
  Node* between = patch.In(0).edge()->producer();
  if (between != nullptr && (std::ranges::count(kPicking, between->op) == 0 || between->outputs.size() != 1)) {
    between = nullptr;
  }
  const Node* source = MadeBy((between != nullptr ? *between : patch.root()).In(0), "DequantizeLinear");
  const std::optional<QuantParams> params = ParamsOfQuantize(patch.root());
  if (!params || ParamsOfDequantize(source) != params) return false;
  if (between == nullptr) return patch.Replace(patch.Use(source->In(0)));
  Wires inputs = InputsOf(patch, *between);
  inputs[0] = patch.Use(source->In(0));
  patch.Absorb(*between);
  return patch.Replace(patch.Op(between->op, inputs, between->attributes));
}

}  // namespace ortolan
