#include "providers/cuda/ops/catalog.h"

#include <algorithm>

namespace ortolan::cuda {
namespace {

const DeviceOperator* Find(std::string_view name) {
  for (const DeviceOperators family :
       {ElementwiseOperators(), MovementOperators(), ProductOperators(), RowOperators(), ConvolutionOperators(),
        AttentionOperators(), MicrosoftOperators(), ReductionOperators(), IndexingOperators(), ResizeOperators(),
        LowBitOperators(), GradientOperators()}) {
    const auto found = std::ranges::find(family, name, &DeviceOperator::name);
    if (found != family.end()) return &*found;
  }
  return nullptr;
}

void RequireType(const Edge& edge, bool floats) {
  const DataType type = edge.info.type;
  const bool is_float = type == DataType::kFloat32 || type == DataType::kFloat16 || type == DataType::kBfloat16;
  const bool is_integer = type == DataType::kInt32 || type == DataType::kInt64 || type == DataType::kBool;
  Require(is_float || (is_integer && !floats), "it has no CUDA kernel for {}", type);
}

}  // namespace

Implementation::Implementation(const Node& node) {
  try {
    const DeviceOperator* found = Find(node.op);
    Require(found != nullptr, "{} has no CUDA kernel", node.op);
    for (size_t input = 0; input < node.InputCount(); ++input) {
      if (node.In(input) == nullptr || Needs::Has(found->needs.on_host | found->needs.codes, input)) continue;
      RequireType(*node.In(input), input == 0 && found->needs.floats);
    }
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      if (node.Wants(output)) RequireType(*node.outputs[output], false);
    }
    if (found->make != nullptr) code = found->make(node);
    record = found;
  } catch (const Error& error) {
    reason = error.message();
  }
}

}  // namespace ortolan::cuda
