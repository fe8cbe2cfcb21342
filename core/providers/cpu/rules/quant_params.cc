#include "providers/cpu/rules/quant_params.h"

#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/ops/int8_operations.h"

namespace ortolan {

bool IsScalarOf(const Edge* edge, DataType type) {
  const ValueInfo& info = edge->info;
  return info.type == type && info.shape && info.shape->size() <= 1 && Product(*info.shape) == 1;
}

bool IsPerTensorInt8(const Edge* x, const Edge* scale, const Edge* zero) {
  return Is8Bit(x->info.type) && (scale == nullptr || IsScalarOf(scale, DataType::kFloat32)) &&
         (zero == nullptr || IsScalarOf(zero, x->info.type));
}

Node* PerTensorSource(const Edge* reals) {
  Node* node = MadeBy(reals, "DequantizeLinear");
  const bool fits = node != nullptr && reals->info.type == DataType::kFloat32 &&
                    IsPerTensorInt8(node->In(0), node->In(1), node->In(2));
  return fits ? node : nullptr;
}

std::optional<QuantParams> QuantParamsOf(const Edge* integers, const Edge* scale, const Edge* zero) {
  if (!IsPerTensorInt8(integers, scale, zero) || !scale->constant || (zero != nullptr && !zero->constant))
    return std::nullopt;
  const float step = *scale->constant.data<float>();
  if (!(step > 1e-15F && step < 1e15F)) return std::nullopt;
  return QuantParams{step, zero != nullptr ? static_cast<int32_t>(ToInteger(zero->constant)) : 0,
                     IsSigned(integers->info.type)};
}

std::optional<QuantParams> ParamsOfQuantize(const Node& node) {
  constexpr DataType kReal = DataType::kFloat32;
  if (node.In(0)->info.type != kReal || node.attributes.Type("precision", kReal) != kReal) return std::nullopt;
  return QuantParamsOf(node.outputs.front(), node.In(1), node.In(2));
}

std::optional<QuantParams> ParamsBehind(const Edge* reals) {
  const Node* node = PerTensorSource(reals);
  return node != nullptr ? QuantParamsOf(node->In(0), node->In(1), node->In(2)) : std::nullopt;
}

ScalarFunction SkipClamp(Patch& patch, Edge*& value) {
  Node* node = value->producer();
  const std::optional<ScalarFunction> activation = node != nullptr ? ActivationOf(*node) : std::nullopt;
  if (!activation || activation->op != ScalarOp::kClip) return {};
  patch.Absorb(*node);
  value = node->In(0);
  return *activation;
}

}  // namespace ortolan
