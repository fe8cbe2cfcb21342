#include "providers/cpu/rules/int8_rules.h"

#include <algorithm>
#include <cmath>

#include "graph/weight_loader.h"
#include "kernels/gemm/epilogue.h"
#include "ops/common/tensors.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/ops/packed_int8.h"
#include "providers/cpu/ops/subpixel_conv.h"
#include "providers/cpu/rules/quant_params.h"

namespace ortolan {
namespace {

constexpr DataType kFloat = DataType::kFloat32;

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
  const Recipe recipe = {small_inputs ? "pack for small inputs" : "pack", &patch.root(), {weights, zeros}};
  inputs.push_back(
      patch.Constant(Derived(recipe, [&] { return PackedInt8::Pack(context, layer, weights, zeros, small_inputs); })));
  return layer;
}

// The weights of a root whose operands are both dequantised, if they have one scale or one for each output along
// `axis`.
std::optional<QuantizedWeights> WeightsByOutput(const Node& node, int64_t axis) {
  if (PerTensorSource(node.In(0)) == nullptr || node.In(1)->info.type != kFloat) return std::nullopt;
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(node.In(1));
  if (!weights || weights->integers->constant.rank() < 2) return std::nullopt;
  return weights->VariesOnlyAlong(weights->transposed ? 1 - axis : axis) ? weights : std::nullopt;
}

// A layer's first four inputs, for a root whose input 0 has a PerTensorSource.
Wires DequantizedInputs(Patch& patch) {
  const Node& x = *patch.In(0).edge()->producer();
  return {patch.Use(x.In(0)), {}, patch.Use(x.In(1)), patch.Use(x.In(2))};
}

// The layer that makes a value with one reader, if it gives that kind of result.
const Int8Layer* SoleLayer(const Edge* edge, Int8Epilogue::Output output) {
  const auto* operation = SoleProducer<PackedInt8>(edge);
  return operation != nullptr && operation->layer().epilogue.output == output ? &operation->layer() : nullptr;
}

// The same, if it has none of the steps that must come last. The first sweep fuses no activation but a clamp.
const Int8Layer* OpenLayer(const Edge* edge, Int8Epilogue::Output output) {
  const Int8Layer* layer = SoleLayer(edge, output);
  return layer != nullptr && !layer->table && edge->producer()->In(Int8Layer::kResidual) == nullptr ? layer : nullptr;
}

// Replaces the root by the layer that makes `edge`, with more work.
bool Extend(Patch& patch, const Edge* edge, Int8Layer layer, Wire residual = {}) {
  patch.Absorb(*edge->producer());
  Wires inputs = InputsOf(patch, *edge->producer());
  if (residual) inputs[Int8Layer::kResidual] = residual;
  return patch.Replace(PackedInt8::Add(patch, std::move(layer), inputs));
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
  if (!node.In(kWeights)->constant && !IsConvolution(patch)) {
    const std::optional<QuantParams> right =
        QuantParamsOf(node.In(kWeights), node.In(kWeightScales), node.In(kWeightZeros));
    if (!right || patch.In(kX).rank() < 2 || patch.In(kWeights).rank() < 2) return false;
    inputs.push_back(patch.In(kWeights));
    const Int8Epilogue epilogue = {.output = Int8Epilogue::kInt8, .params = *params};
    return patch.Replace(
        PackedInt8::Add(patch, {.weights_shape = {0, 0}, .right = right, .epilogue = epilogue}, inputs));
  }
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, node.In(kWeights)->constant, node.In(kWeightZeros), node.In(kWeightScales), inputs);
  if (!layer) return false;
  layer->offsets = BroadcastConstant(context, node.In(kBias), DataType::kInt32, layer->columns());
  layer->epilogue = {.output = Int8Epilogue::kInt8, .params = *params};
  return layer->offsets && patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool PackDequantizedLayer(Patch& patch, const Context& context) {
  const int64_t axis = IsConvolution(patch) ? 0 : 1;
  const std::optional<QuantizedWeights> weights = WeightsByOutput(patch.root(), axis);
  if (!weights) return false;
  const Tensor &given = weights->integers->constant,
               integers = weights->transposed ? given.Permuted(Shape{1, 0}) : given;
  const int64_t columns = integers.dim(axis);
  const Wire bias = patch.Optional(2);
  if (integers.size() / columns > kDeepestExactProduct ||
      (bias && (!bias.constant() || bias.type() != kFloat || bias.constant()->shape() != Shape{columns}))) {
    return false;
  }
  Wires inputs = DequantizedInputs(patch);
  std::optional<Int8Layer> layer = PackLayer(patch, context, integers, weights->zero, weights->scale, inputs);
  if (!layer) return false;
  layer->epilogue.output = Int8Epilogue::kFloats;
  if (bias) layer->fused.bias = *bias.constant();
  return patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool ConvolveDequantizedSubpixels(Patch& patch, const Context& context) {
  const std::optional<QuantizedWeights> weights = WeightsByOutput(patch.root(), 1);
  if (!weights || !Is8Bit(weights->integers->info.type)) return false;
  const Tensor& integers = weights->integers->constant;
  const int64_t outputs = integers.dim(1);
  const Tensor zeros = BroadcastConstant(context, weights->zero, integers.type(), outputs),
               scales = BroadcastConstant(context, weights->scale, kFloat, outputs);
  return zeros && scales && ReplaceBySubpixels(patch, context, integers, zeros, [&](const Tensor& filter) {
           const auto repeated = [&](const Tensor& by_output) {
             const Tensor all = Dense(context, by_output.BroadcastTo({filter.dim(0) / outputs, outputs}));
             return patch.Constant(all.ViewAs({filter.dim(0)}));
           };
           return patch.Op("DequantizeLinear", {patch.Constant(filter), repeated(scales), repeated(zeros)},
                           {{"axis", 0}});
         });
}

bool MultiplyActivations(Patch& patch, const Context& /*context*/) {
  const Node& node = patch.root();
  Node *left = PerTensorSource(node.In(0)), *right = PerTensorSource(node.In(1));
  const std::optional<QuantParams> params = ParamsBehind(node.In(1));
  if (left == nullptr || !params || node.In(2) != nullptr || patch.In(0).rank() < 2 || patch.In(1).rank() < 2)
    return false;
  const Dim& depth = node.In(0)->info.shape->back();
  if (!MayBeAtLeast(kDeepestExactProduct, depth)) return false;
  if (!depth.known()) {
    patch.Absorb(*left);
    patch.Absorb(*right);
    patch.KeepFallback();
  }
  Wires inputs = DequantizedInputs(patch);
  inputs.push_back(patch.Use(right->In(0)));
  const Int8Layer layer = {
      .weights_shape = {0, 0}, .right = params, .guards_depth = true, .epilogue = {.output = Int8Epilogue::kFloats}};
  return patch.Replace(PackedInt8::Add(patch, layer, inputs));
}

bool FuseScales(Patch& patch, const Context& context) {
  for (const size_t side : {0, 1}) {
    Node* cast = patch.In(side).type() == kFloat ? MadeBy(patch.In(side).edge(), "Cast") : nullptr;
    const Int8Layer* sums = cast != nullptr ? OpenLayer(cast->In(0), Int8Epilogue::kSums) : nullptr;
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
  const ScalarFunction clamp = SkipClamp(patch, value);
  const std::optional<QuantParams> params = ParamsOfQuantize(patch.root());
  const Int8Layer* floats = SoleLayer(value, Int8Epilogue::kFloats);
  if (!params || floats == nullptr || floats->fused.has_operand()) return false;
  Int8Layer layer = *floats;
  if (clamp.op == ScalarOp::kClip) {
    if (layer.fused.activation.op != ScalarOp::kIdentity || layer.fused.chain != nullptr) return false;
    layer.fused.activation = clamp;
  }
  layer.epilogue = {.output = Int8Epilogue::kInt8, .params = *params};
  return Extend(patch, value, std::move(layer));
}

bool FuseColumnConstant(Patch& patch, const Context& context) {
  const Node& node = patch.root();
  const Int8Arithmetic& arithmetic = *node.As<Int8Arithmetic>();
  for (size_t side = 0; arithmetic.operation != ScalarOp::kSubtract && side < 2; ++side) {
    const Int8Layer* open = OpenLayer(node.In(side), Int8Epilogue::kInt8);
    if (open == nullptr || open->late_bias || arithmetic.operands[side] != open->own_params()) continue;
    Tensor constant = ByColumn(context, node.In(1 - side), *node.In(side)->producer());
    if (!constant) continue;
    if (const std::optional<QuantParams>& params = arithmetic.operands[1 - side]) {
      // ByColumn has converted the levels, so this changes a copy.
      for (float& value : constant.values<float>()) value = (value - static_cast<float>(params->zero)) * params->scale;
    }
    Int8Layer layer = *open;
    layer.late_bias = BroadcastConstant(context, nullptr, kFloat, layer.columns());
    (arithmetic.operation == ScalarOp::kAdd ? layer.late_bias : layer.late_scales) = std::move(constant);
    layer.epilogue.biased = {arithmetic.result, arithmetic.activation};
    return Extend(patch, node.In(side), std::move(layer));
  }
  return false;
}

bool FuseBatchNorm(Patch& patch, const Context& context) {
  Edge* value = patch.In(0).edge();
  const ScalarFunction clamp = SkipClamp(patch, value);
  Node* norm = MadeBy(value, "BatchNormalization");
  const std::optional<QuantParams> params = ParamsOfQuantize(patch.root());
  if (norm == nullptr || !params || norm->attributes.Flag("training_mode") || !ParamsBehind(norm->In(0))) return false;
  const Edge* levels = LevelsBehind(patch, norm->In(0)).edge();
  const Int8Layer* open = OpenLayer(levels, Int8Epilogue::kInt8);
  if (open == nullptr || !open->convolution || open->late_bias || ParamsBehind(norm->In(0)) != open->own_params())
    return false;
  const auto input = [&](size_t index) { return BroadcastConstant(context, norm->In(index), kFloat, open->columns()); };
  const Tensor scale = input(1), bias = input(2), mean = input(3), variance = input(4);
  if (!scale || !bias || !mean || !variance) return false;
  Int8Layer layer = *open;
  layer.late_scales = scale.Clone();
  layer.late_bias = bias.Clone();
  const double epsilon = norm->attributes.Float("epsilon", 1e-5F);
  for (int64_t i = 0; i < layer.columns(); ++i) {
    const double factor = scale.data<float>()[i] / std::sqrt(variance.data<float>()[i] + epsilon);
    layer.late_scales.data<float>()[i] = static_cast<float>(factor);
    layer.late_bias.data<float>()[i] = static_cast<float>(bias.data<float>()[i] - factor * mean.data<float>()[i]);
  }
  layer.epilogue.biased = {*params, clamp};
  patch.Absorb(*norm);
  patch.Absorb(*norm->In(0)->producer());
  return Extend(patch, levels, std::move(layer));
}

bool FuseQuantizedResidual(Patch& patch, const Context& /*context*/) {
  const Node& node = patch.root();
  const Int8Arithmetic& sum = *node.As<Int8Arithmetic>();
  for (size_t side = 0; sum.operation == ScalarOp::kAdd && side < 2; ++side) {
    const std::optional<QuantParams>&own = sum.operands[side], &other = sum.operands[1 - side];
    const Int8Layer* open = OpenLayer(node.In(side), own ? Int8Epilogue::kInt8 : Int8Epilogue::kFloats);
    if (open == nullptr || !other || (own && own != open->own_params())) continue;
    const std::optional<Dims>&shape = node.In(side)->info.shape, &other_shape = node.In(1 - side)->info.shape;
    if (shape && other_shape && !MayEqual(*shape, *other_shape)) continue;
    if (!shape || shape != other_shape) {
      // What is added to a product of activations is usually a mask, which broadcasts.
      if (open->right) continue;
      patch.KeepFallback();
    }
    Int8Layer layer = *open;
    layer.epilogue.output = Int8Epilogue::kInt8;
    layer.epilogue.unrounded = !own;
    layer.epilogue.residual_params = *other;
    layer.epilogue.total = {sum.result, sum.activation};
    return Extend(patch, node.In(side), std::move(layer), patch.In(1 - side));
  }
  return false;
}

bool FuseTable(Patch& patch, const Context& /*context*/) {
  const Int8Layer* quantized = SoleLayer(patch.In(0).edge(), Int8Epilogue::kInt8);
  const Tensor* table = patch.In(1).constant();
  if (quantized == nullptr || table == nullptr) return false;
  Int8Layer layer = *quantized;
  layer.table = table->Clone();
  if (quantized->table) LookUpKernel()(BytesOf(*table), BytesOf(quantized->table), BytesOf(layer.table), table->size());
  return Extend(patch, patch.In(0).edge(), std::move(layer));
}

}  // namespace ortolan
