#include "providers/cpu/ops/fused_epilogue.h"

#include "ops/common/tensors.h"
#include "ops/math/scalar_step.h"

namespace ortolan {
namespace {

// The operation that produces a value, if it has an epilogue without an activation, to which more can be added.
const OperationWithEpilogue* OpenEpilogue(Wire value) {
  const Node* node = value && IsFloat(value.type()) ? value.edge()->producer() : nullptr;
  const auto* fused = node != nullptr ? dynamic_cast<const OperationWithEpilogue*>(node->operation.get()) : nullptr;
  if (fused == nullptr || fused->epilogue().chain != nullptr) return nullptr;
  return fused->epilogue().activation.op == ScalarOp::kIdentity ? fused : nullptr;
}

bool FuseActivation(Patch& patch, const Context& /*context*/) {
  const OperationWithEpilogue* fused = OpenEpilogue(patch.Optional(0));
  const std::optional<ScalarFunction> activation = fused != nullptr ? ActivationOf(patch.root()) : std::nullopt;
  if (!activation) return false;
  Node& node = *patch.In(0).edge()->producer();
  patch.Absorb(node);
  return patch.Replace(
      patch.Op(*node.record, fused->WithEpilogue({fused->epilogue().bias, *activation}), InputsOf(patch, node)));
}

bool FuseResidual(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    const Wire result = patch.In(side), residual = patch.In(1 - side);
    if (OpenEpilogue(result) == nullptr || result.edge()->readers().size() > 1) continue;
    Node& node = *result.edge()->producer();
    const std::optional<Dims>&shape = result.info().shape, &other = residual.info().shape;
    if (node.In(1) != nullptr || (shape && other && !MayEqual(*shape, *other))) continue;
    if (!shape || shape != other) patch.KeepFallback();
    patch.Absorb(node);
    Wires inputs = InputsOf(patch, node);
    inputs[1] = residual;
    return patch.Replace(patch.Op(*node.record, node.operation, inputs));
  }
  return false;
}

}  // namespace

Epilogue FusedEpilogue::With(const float* input) const {
  Epilogue epilogue = {.bias = bias ? bias.data<float>() : nullptr, .activation = activation, .chain = chain.get()};
  (has_operand() ? epilogue.operand : epilogue.residual) = input;
  return epilogue;
}

void InferWithResidual(Shapes& io, DataType type, Dims shape) {
  Require(io.CommonType(0, 1) == type, "needs elements of type {}, as its weights are, got {}", type, io.In(0));
  io.Guard(!io.Has(1) || MayEqual(io.Shape(1), shape));
  io.Out(0) = {type, std::move(shape)};
}

Destination MakeDestination(Call& call, std::span<const int64_t> order, const FusedEpilogue& epilogue) {
  if (!call.Has(1)) return {call.OutInOrder(0, order)};
  if (!epilogue.has_operand() && call.In(1).Permuted(order).dense()) {
    if (const Tensor shared = call.OutInPlace(0, 1)) return {shared, shared};
  }
  return {call.OutInOrder(0, order), DenseInOrder(call.context(), call.In(1), order)};
}

bool IsFloatConstant(Wire value) {
  return value.constant() != nullptr && IsFloat(value.type()) && value.type() != DataType::kFloat64 &&
         value.constant()->size() > 0;
}

Wires InputsOf(Patch& patch, const Node& node) {
  Wires inputs;
  while (inputs.size() < 2 || inputs.size() < node.InputCount()) inputs.push_back(patch.Use(node.In(inputs.size())));
  return inputs;
}

Rules EpilogueRules() {
  static constexpr Rule kRules[] = {{"Add", FuseResidual, "residual into layer"},
                                    {"", FuseActivation, "activation into layer"}};
  return kRules;
}

}  // namespace ortolan
