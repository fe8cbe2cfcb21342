#include "providers/cpu/ops/quantized_operation.h"

#include "ops/common/tensors.h"
#include "passes/engine/pattern.h"

namespace ortolan {

Tensor BroadcastConstant(const Context& context, const Edge* constant, DataType type, int64_t count) {
  const Tensor values = constant != nullptr ? constant->constant : Tensor::Scalar(0.0F);
  if (!values || !IsNumber(values.type()) || (values.size() != 1 && values.size() != count)) return {};
  return Dense(context, Converted(context, values, type).ViewAs({values.size()}).BroadcastTo({count}));
}

Tensor ByColumn(const Context& context, const Edge* constant, const Node& node) {
  const auto& operation = static_cast<const OperationWithBias&>(*node.operation);
  const std::optional<Dims>& result = node.outputs.front()->info.shape;
  const int64_t axes = operation.spatial_axes() + 1;
  const Tensor& values = constant->constant;
  if (!values || operation.columns() == 0 || values.rank() > (result ? std::ssize(*result) : axes)) return {};
  if (values.size() != 1 && (values.rank() < axes || values.dim(-axes) != values.size())) return {};
  return BroadcastConstant(context, constant, DataType::kFloat32, operation.columns());
}

std::optional<QuantizedWeights> QuantizedWeights::Behind(const Edge* edge) {
  // A node whose result has no shape has not been checked by its shape rule.
  if (!edge->info.shape || !IsFloat(edge->info.type) || edge->info.type == DataType::kFloat64) return std::nullopt;
  const Node* transpose = edge->info.shape->size() == 2 ? MadeBy(edge, "Transpose") : nullptr;
  const Node* node = MadeBy(transpose != nullptr ? transpose->In(0) : edge, "DequantizeLinear");
  if (node == nullptr || !node->outputs.front()->info.shape) return std::nullopt;
  for (const Edge* input : node->inputs) {
    if (input != nullptr && (!input->constant || input->constant.size() == 0)) return std::nullopt;
  }
  const Tensor& integers = node->In(0)->constant;
  if (!IsInteger(integers.type()) || SizeOf(integers.type()) != 1) return std::nullopt;
  const std::vector<int64_t> order =
      transpose != nullptr ? transpose->attributes.Ints("perm") : std::vector<int64_t>{0};
  const int64_t axis = node->attributes.Int("axis", 1);
  return QuantizedWeights{node->In(0),
                          node->In(1),
                          node->In(2),
                          order.empty() || NormalizeAxis(order[0], 2) == 1,
                          axis < 0 ? axis + integers.rank() : axis,
                          node->attributes.Int("block_size", 0)};
}

bool FuseBias(Patch& patch, const Context& context) {
  for (const size_t side : {0, 1}) {
    const Wire result = patch.In(side);
    const auto* operation = SoleProducer<OperationWithBias>(result.edge());
    if (operation == nullptr || !IsFloat(result.type()) || operation->epilogue().bias) continue;
    Node& node = *result.edge()->producer();
    const Tensor bias = ByColumn(context, patch.In(1 - side).edge(), node);
    if (!bias) continue;
    patch.Absorb(node);
    return patch.Replace(patch.Op(*node.record, operation->WithEpilogue({bias}), InputsOf(patch, node)));
  }
  return false;
}

}  // namespace ortolan
