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
// A product of real numbers cannot wrap around, and up to this depth that of their levels does not.
constexpr int64_t kDeepestRealProduct = INT32_MAX / (255 * 255);

bool IsSingle(const Edge* edge, DataType type) {
  const ValueInfo& info = edge->info;
  return info.type == type && info.shape && info.shape->size() <= 1 && Product(*info.shape) == 1;
}

// Whether these are bytes with one scale and one zero point. Either of those may be null.
bool AreLevels(const Edge* x, const Edge* scale, const Edge* zero) {
  return IsByte(x->info.type) && (scale == nullptr || IsSingle(scale, kFloat)) &&
         (zero == nullptr || IsSingle(zero, x->info.type));
}

// For a constant scale, so tame that no level is lost on the way to a real number and back.
std::optional<QuantParams> QuantParamsOf(const Edge* levels, const Edge* scale, const Edge* zero) {
  if (!AreLevels(levels, scale, zero) || !scale->constant || (zero != nullptr && !zero->constant)) return std::nullopt;
  const float step = *scale->constant.data<float>();
  if (!(step > 1e-15F && step < 1e15F)) return std::nullopt;
  return QuantParams{step, zero != nullptr ? static_cast<int32_t>(ToInteger(zero->constant)) : 0,
                     IsSigned(levels->info.type)};
}

std::optional<QuantParams> ParamsOfQuantize(const Node& node) {
  if (node.In(0)->info.type != kFloat || node.attributes.Type("precision", kFloat) != kFloat) return std::nullopt;
  return QuantParamsOf(node.outputs.front(), node.In(1), node.In(2));
}

// Takes null too.
std::optional<QuantParams> ParamsOfDequantize(const Node* node) {
  return node != nullptr ? QuantParamsOf(node->In(0), node->In(1), node->In(2)) : std::nullopt;
}

bool IsConvolution(const Patch& patch) { return patch.root().op.find("Conv") != std::string::npos; }

// Levels whose zero point is the lowest stand for no negative number, and so have mostly been through a Relu.
bool StartAtZero(const Edge* levels, const Edge* zero) {
  if (zero == nullptr) return !IsSigned(levels->info.type);
  return zero->constant && ToInteger(zero->constant) == QuantParams{.is_signed = IsSigned(levels->info.type)}.lowest();
}

// Of constant weights, with a zero point and a scale, either of which may be null, for each column or for all.
std::optional<Int8Layer> PackLayer(Patch& patch, const Context& context, const Tensor& weights, const Edge* zero,
                                   const Edge* scale, bool small_inputs) {
  if (!weights || !IsByte(weights.type()) || weights.size() == 0) return std::nullopt;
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
  const Tensor zeros = Spread(context, zero, DataType::kInt32, columns),
               scales = Spread(context, scale, kFloat, columns);
  if (!zeros || !scales || (zero != nullptr && zero->info.type != weights.type())) return std::nullopt;
  Int8Layer layer = PackedInt8::Pack(context, std::move(convolution), weights, zeros, small_inputs);
  layer.weight_scales = scales;
  return layer;
}

// Skips a Relu or Clip that makes the value, and has the patch absorb it.
ScalarFunction SkipClamp(Patch& patch, Edge*& value) {
  Node* node = value->producer();
  const std::optional<ScalarFunction> activation = node != nullptr ? ActivationOf(*node) : std::nullopt;
  if (!activation || activation->op != ScalarOp::kClip) return {};
  patch.Absorb(*node);
  value = node->In(0);
  return *activation;
}

const Int8Layer* SoleLayer(const Edge* edge, Int8Epilogue::Output output) {
  const auto* operation = SoleMaker<PackedInt8>(edge);
  const bool fits = operation != nullptr && operation->layer().epilogue.output == output &&
                    edge->producer()->In(Int8Layer::kResidual) == nullptr;
  return fits ? &operation->layer() : nullptr;
}

}  // namespace

bool PackIntegerLayer(Patch& patch, const Context& context) {
  const Node& node = patch.root();
  if (!AreLevels(node.In(0), nullptr, node.In(2))) return false;
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, node.In(1)->constant, node.In(3), nullptr, StartAtZero(node.In(0), node.In(2)));
  return layer && patch.Replace(PackedInt8::Add(patch, std::move(*layer), {patch.In(0), {}, {}, patch.Optional(2)}));
}

bool PackQLinearLayer(Patch& patch, const Context& context) {
  enum : uint8_t { kX, kXScale, kXZero, kWeights, kWeightScales, kWeightZeros, kYScale, kYZero, kBias };
  const Node& node = patch.root();
  const std::optional<QuantParams> params = QuantParamsOf(node.outputs.front(), node.In(kYScale), node.In(kYZero));
  if (!params || !AreLevels(node.In(kX), node.In(kXScale), node.In(kXZero))) return false;
  std::optional<Int8Layer> layer = PackLayer(patch, context, node.In(kWeights)->constant, node.In(kWeightZeros),
                                             node.In(kWeightScales), StartAtZero(node.In(kX), node.In(kXZero)));
  if (!layer) return false;
  layer->offsets = Spread(context, node.In(kBias), DataType::kInt32, layer->filter->layout.outputs());
  layer->epilogue = {.output = Int8Epilogue::kBytes, .params = *params};
  return layer->offsets && patch.Replace(PackedInt8::Add(patch, std::move(*layer),
                                                         {patch.In(kX), {}, patch.In(kXScale), patch.In(kXZero)}));
}

bool PackDequantizedLayer(Patch& patch, const Context& context) {
  const Node &node = patch.root(), *x = MadeBy(node.In(0), "DequantizeLinear");
  if (x == nullptr || node.In(0)->info.type != kFloat || !AreLevels(x->In(0), x->In(1), x->In(2))) return false;
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(node.In(1));
  if (!weights || node.In(1)->info.type != kFloat || weights->levels->constant.rank() < 2) return false;
  const Tensor& levels = weights->levels->constant;
  const int64_t axis = IsConvolution(patch) || weights->transposed ? 0 : 1, columns = levels.dim(axis);
  const Wire bias = patch.Optional(2);
  if (!weights->VariesOnlyAlong(axis) || levels.size() / columns > kDeepestRealProduct ||
      (bias && (!bias.constant() || bias.type() != kFloat || bias.constant()->shape() != Shape{columns}))) {
    return false;
  }
  std::optional<Int8Layer> layer =
      PackLayer(patch, context, weights->transposed ? levels.Permuted(Shape{1, 0}) : levels, weights->zero,
                weights->scale, StartAtZero(x->In(0), x->In(2)));
  if (!layer) return false;
  layer->epilogue.output = Int8Epilogue::kFloats;
  if (bias) layer->fused.bias = *bias.constant();
  return patch.Replace(
      PackedInt8::Add(patch, std::move(*layer), {patch.Use(x->In(0)), {}, patch.Use(x->In(1)), patch.Use(x->In(2))}));
}

bool FuseScales(Patch& patch, const Context& context) {
  for (const size_t side : {0, 1}) {
    Node* cast = patch.In(side).type() == kFloat ? MadeBy(patch.In(side).edge(), "Cast") : nullptr;
    const Int8Layer* sums = cast != nullptr ? SoleLayer(cast->In(0), Int8Epilogue::kSums) : nullptr;
    if (sums == nullptr) continue;
    Node& node = *cast->In(0)->producer();
    const Wire factor = patch.In(1 - side), one = patch.Constant(Tensor::Scalar(1.0F));
    // Each is a way to read the factor as the scale of the input times those of the weights.
    std::vector<std::pair<Edge*, const Edge*>> readings = {{one.edge(), factor.edge()}};
    if (const Node* product = MadeBy(factor.edge(), "Mul")) {
      readings.insert(readings.end(), {{product->In(0), product->In(1)}, {product->In(1), product->In(0)}});
    }
    readings.emplace_back(factor.edge(), one.edge());
    for (const auto& [scale, weight_scales] : readings) {
      Int8Layer layer = *sums;
      layer.weight_scales = ByColumn(context, weight_scales, node);
      if (!layer.weight_scales || !IsSingle(scale, kFloat)) continue;
      layer.epilogue.output = Int8Epilogue::kFloats;
      patch.Absorb(*cast);
      patch.Absorb(node);
      const Wires inputs = {patch.Use(node.In(0)), {}, patch.Use(scale), patch.Use(node.In(Int8Layer::kZero))};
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
  layer.epilogue = {.output = Int8Epilogue::kBytes, .params = *params};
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
    const Int8Layer* bytes = own != nullptr ? SoleLayer(own->In(0), Int8Epilogue::kBytes) : nullptr;
    if (!bytes || !residual_params || add->In(side)->readers().size() > 1 ||
        ParamsOfDequantize(own) != bytes->epilogue.params)
      continue;
    const std::optional<Dims>&shape = own->In(0)->info.shape, &other_shape = other->In(0)->info.shape;
    if (shape && other_shape && !MayEqual(*shape, *other_shape)) continue;
    if (!shape || shape != other_shape) patch.KeepFallback();

    Int8Layer layer = *bytes;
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
