#include "c/custom_operators/operator_schema.h"

#include <algorithm>

#include "c/values/type_info.h"

namespace ortolan::capi {
namespace {

using Characteristic = OrtCustomOpInputOutputCharacteristic;

// The functions that describe either the inputs or the outputs. They are null where the operator's version lacks them.
struct OperandFunctions {
  const char* what;
  size_t count;
  Characteristic (*characteristic)(const OrtCustomOp*, size_t);
  int (*least_variadic)(const OrtCustomOp*);
};

std::optional<std::string> WhyCountUnfit(const OrtCustomOp& op, const OperandFunctions& declared,
                                         std::span<const NodeInfo::Operand> given) {
  const std::string what = declared.what;
  for (size_t i = 0; i < declared.count; ++i) {
    const auto kind = declared.characteristic != nullptr ? declared.characteristic(&op, i) : Characteristic::kRequired;
    if (kind == Characteristic::kVariadic) {
      const size_t least = i + (declared.least_variadic != nullptr ? std::max(declared.least_variadic(&op), 0) : 1);
      if (given.size() < least) return "it needs at least " + std::to_string(least) + " " + what + "s";
      return std::nullopt;
    }
    if (kind == Characteristic::kRequired && (i >= given.size() || given[i].name.empty())) {
      return "it needs " + what + " " + std::to_string(i);
    }
  }
  if (given.size() > declared.count) return "it has only " + std::to_string(declared.count) + " " + what + "s";
  return std::nullopt;
}

}  // namespace

int SinceVersion(const OrtCustomOp& op) {
  return op.version >= 17 && op.GetStartVersion != nullptr ? op.GetStartVersion(&op) : 1;
}

std::optional<std::string> WhyUnfit(const OrtCustomOp& op, const NodeInfo& node) {
  const bool too_new = op.version >= 17 && op.GetEndVersion != nullptr && node.opset > op.GetEndVersion(&op);
  if (too_new || (node.opset > 0 && node.opset < SinceVersion(op)))
    return "it is not in opset " + std::to_string(node.opset);

  const OperandFunctions inputs = {"input", op.GetInputTypeCount(&op),
                                   op.version >= 8 ? op.GetInputCharacteristic : nullptr,
                                   op.version >= 14 ? op.GetVariadicInputMinArity : nullptr};
  const OperandFunctions outputs = {"output", op.GetOutputTypeCount(&op),
                                    op.version >= 8 ? op.GetOutputCharacteristic : nullptr,
                                    op.version >= 14 ? op.GetVariadicOutputMinArity : nullptr};
  if (auto reason = WhyCountUnfit(op, inputs, node.inputs)) return reason;
  if (auto reason = WhyCountUnfit(op, outputs, node.outputs)) return reason;

  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const DataType wanted = InputTypeOf(op, i), given = node.inputs[i].type.element;
    if (wanted != DataType::kUnknown && given != DataType::kUnknown && given != wanted) {
      return "input " + std::to_string(i) + " must be " + std::string(TraitsOf(wanted).name) + ", and not " +
             std::string(TraitsOf(given).name);
    }
  }
  return std::nullopt;
}

// The last declared operand stands for all those after it, which only a variadic one allows.
DataType InputTypeOf(const OrtCustomOp& op, size_t input) {
  return FromC(op.GetInputType(&op, std::min(input, op.GetInputTypeCount(&op) - 1)));
}

DataType OutputTypeOf(const OrtCustomOp& op, size_t output, std::span<const DataType> inputs) {
  const DataType declared = FromC(op.GetOutputType(&op, std::min(output, op.GetOutputTypeCount(&op) - 1)));
  if (declared != DataType::kUnknown) return declared;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (InputTypeOf(op, i) == DataType::kUnknown) return inputs[i];
  }
  return DataType::kUnknown;
}

}  // namespace ortolan::capi
