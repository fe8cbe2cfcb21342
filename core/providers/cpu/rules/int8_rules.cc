#include "providers/cpu/rules/int8_rules.h"

#include <algorithm>

#include "kernels/gemm/epilogue.h"
#include "ops/common/tensors.h"
#include "ops/nn/transposed_conv.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/ops/packed_int8.h"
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

// Describes a layer of constant weights, and appends those, packed, to the four `inputs` before them. There are an
// int32 zero point and a scale for each column.
Int8Layer PackWeights(Patch& patch, const Context& context, std::optional<Convolution> convolution,
                      const Tensor& weights, const Tensor& zeros, const Tensor& scales, Wires& inputs) {
  Int8Layer layer = {.convolution = std::move(convolution), .weights_shape = weights.shape(), .weight_scales = scales};
  const bool small_inputs = IsNeverNegative(inputs[Int8Layer::kX].edge(), inputs[Int8Layer::kZero].edge());
  inputs.push_back(patch.Constant(PackedInt8::Pack(context, layer, weights, zeros, small_inputs)));
  return layer;
}

// The same for the root's weights. The zero point and the scale may each be null, a scalar, or one for each column.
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
  return PackWeights(patch, context, std::move(convolution), weights, zeros, scales, inputs);
}

// The weights of a root whose operands are both dequantised, if they have one scale or one for each output along
// `axis`, and if any bias is a constant with one value for each of those.
std::optional<QuantizedWeights> WeightsByOutput(Patch& patch, int64_t axis) {
  const Node& node = patch.root();
  if (PerTensorSource(node.In(0)) == nullptr || node.In(1)->info.type != kFloat) return std::nullopt;
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(node.In(1));
  if (!weights || weights->integers->constant.rank() < 2) return std::nullopt;
  if (weights->transposed) axis = 1 - axis;
  const Tensor& integers = weights->integers->constant;
  const int64_t columns = integers.dim(axis);
  const Wire bias = patch.Optional(2);
  if (!weights->VariesOnlyAlong(axis) || integers.size() / columns > kDeepestExactProduct ||
      (bias && (!bias.constant() || bias.type() != kFloat || bias.constant()->shape() != Shape{columns}))) {
    return std::nullopt;
  }
  return weights;
}

// A layer's first four inputs, for a root whose input 0 has a PerTensorSource.
Wires DequantizedInputs(Patch& patch) {
  const Node& x = *patch.In(0).edge()->producer();
  return {patch.Use(x.In(0)), {}, patch.Use(x.In(1)), patch.Use(x.In(2))};
}

// The filter of the ordinary convolution that gives all phases of a transposed one as its channels. Output pixel
// s i + phase takes tap (phase + s t) from input pixel i - t, so each phase has every s-th tap, in reverse order.
Tensor FilterOfPhases(const Context& context, const Tensor& weights, const Tensor& zeros,
                      const InterleavePhases& phases) {
  const int64_t inputs = weights.dim(0), outputs = weights.dim(1), axes = weights.rank() - 2;
  Shape padded_shape = {inputs, outputs}, split = padded_shape, order, filter = {outputs, inputs};
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t stride = phases.axes[i].phases, taps = CeilDivide(weights.dim(2 + i), stride);
    padded_shape.push_back(taps * stride);
    for (const int64_t size : {taps, stride}) split.push_back(size);
    order.push_back(3 + 2 * i);
    filter[0] *= stride;
    filter.push_back(taps);
  }
  const Tensor padded(weights.type(), padded_shape);
  Copy(context, Converted(context, zeros, weights.type()), padded.Permuted(ChannelsLast(padded.rank())));
  Tensor given = padded, reversed = padded.ViewAs(split);
  for (const int64_t axis : {1, 0}) order.push_back(axis);
  for (int64_t i = 0; i < axes; ++i) {
    given = given.Sliced(2 + i, 0, weights.dim(2 + i));
    reversed = reversed.Sliced(2 + 2 * i, filter[2 + i] - 1, filter[2 + i], -1);
    order.push_back(2 + 2 * i);
  }
  Copy(context, weights, given);
  return Dense(context, reversed.Permuted(order)).ViewAs(filter);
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
  const std::optional<QuantizedWeights> weights = WeightsByOutput(patch, IsConvolution(patch) ? 0 : 1);
  if (!weights) return false;
  const Tensor& integers = weights->integers->constant;
  Wires inputs = DequantizedInputs(patch);
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, weights->transposed ? integers.Permuted(Shape{1, 0}) : integers, weights->zero,
                weights->scale, inputs);
  if (!layer) return false;
  layer->epilogue.output = Int8Epilogue::kFloats;
  if (const Wire bias = patch.Optional(2)) layer->fused.bias = *bias.constant();
  return patch.Replace(PackedInt8::Add(patch, std::move(*layer), inputs));
}

bool PackTransposedLayer(Patch& patch, const Context& context) {
  const std::optional<QuantizedWeights> weights = WeightsByOutput(patch, 1);
  if (!weights || !patch.In(0).rank()) return false;
  const Tensor& integers = weights->integers->constant;
  const TransposedSliding how(patch.attributes());
  if (!Is8Bit(integers.type()) || integers.rank() > 2 + Window::kAxes) return false;
  if (how.groups > 1 || how.sliding.same() || !how.output_shape.empty()) {
    return patch.Decline("it has groups, or pads that depend on its input");
  }
  const int64_t axes = integers.rank() - 2, outputs = integers.dim(1);
  InterleavePhases phases;
  Shape pads(2 * axes);
  for (int64_t i = 0; i < axes; ++i) {
    const WindowAxis axis = how.sliding.Declared(i);
    const int64_t kernel = integers.dim(2 + i), taps = CeilDivide(kernel, axis.stride);
    if (axis.dilation > 1 || axis.stride > kernel) return patch.Decline("its windows have gaps");
    // The convolution gives only the pixels that the pads leave some phase of.
    const int64_t spare =
        taps * axis.stride - kernel + axis.pad_after - (how.output_padding.empty() ? 0 : how.output_padding[i]);
    const int64_t before = std::min(taps - 1, axis.pad_before / axis.stride);
    const int64_t after = spare < 0 ? -CeilDivide(-spare, axis.stride) : std::min(taps - 1, spare / axis.stride);
    pads[i] = taps - 1 - before;
    pads[axes + i] = taps - 1 - after;
    if (pads[i] + pads[axes + i] < taps - 1) return patch.Decline("its pads are larger than its windows");
    phases.axes.push_back({axis.stride, axis.pad_before - before * axis.stride, spare - after * axis.stride});
  }
  const Tensor zeros = BroadcastConstant(context, weights->zero, DataType::kInt32, outputs),
               scales = BroadcastConstant(context, weights->scale, kFloat, outputs);
  if (!zeros || !scales) return false;
  const Tensor filter = FilterOfPhases(context, integers, zeros, phases);
  const auto for_each_phase = [&](const Tensor& by_output) {
    return Dense(context, by_output.BroadcastTo({filter.dim(0) / outputs, outputs})).ViewAs({filter.dim(0)});
  };
  Wires inputs = DequantizedInputs(patch);
  Int8Layer layer = PackWeights(patch, context, Convolution({{"pads", pads}}), filter, for_each_phase(zeros),
                                for_each_phase(scales), inputs);
  layer.epilogue.output = Int8Epilogue::kFloats;
  if (const Wire bias = patch.Optional(2)) layer.fused.bias = for_each_phase(*bias.constant());
  return patch.Replace(AddOperation(patch, phases, {PackedInt8::Add(patch, std::move(layer), inputs)}));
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

bool FuseLateBias(Patch& patch, const Context& context) {
  const Node& node = patch.root();
  const Int8Arithmetic& sum = *node.As<Int8Arithmetic>();
  for (size_t side = 0; sum.operation == ScalarOp::kAdd && side < 2; ++side) {
    const Int8Layer* open = OpenLayer(node.In(side), Int8Epilogue::kInt8);
    if (open == nullptr || open->late_bias || sum.operands[side] != open->own_params()) continue;
    Int8Layer layer = *open;
    layer.late_bias = ByColumn(context, node.In(1 - side), *node.In(side)->producer());
    if (!layer.late_bias) continue;
    if (const std::optional<QuantParams>& params = sum.operands[1 - side]) {
      // ByColumn has converted the levels, so this changes a copy.
      for (float& value : layer.late_bias.values<float>())
        value = (value - static_cast<float>(params->zero)) * params->scale;
    }
    layer.epilogue.biased = {sum.result, sum.activation};
    return Extend(patch, node.In(side), std::move(layer));
  }
  return false;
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
