#include "c/custom_operators/shape_inference.h"

#include "c/custom_operators/operator_schema.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"

namespace ortolan::capi {

std::vector<DeclaredType> InferOutputs(const OrtKernelInfo& info, std::span<const DeclaredType> inputs) {
  OrtShapeInferContext context{info};
  std::vector<DataType> types;
  bool ranks_known = true;  // A shape function would take an input of unknown rank for a scalar.
  for (size_t i = 0; i < inputs.size(); ++i) {
    context.inputs.emplace_back(inputs[i]);
    types.push_back(inputs[i].element);
    ranks_known = ranks_known && (inputs[i].shape || info.node.inputs[i].name.empty());
  }
  for (size_t i = 0; i < info.node.outputs.size(); ++i) {
    context.outputs.push_back({.kind = DeclaredType::kTensor, .element = OutputTypeOf(info.op, i, types)});
  }
  if (ranks_known && info.op.version >= 17 && info.op.InferOutputShapeFn != nullptr) {
    ThrowIfFailed(info.op.InferOutputShapeFn(&info.op, &context));
  }
  return context.outputs;
}

void ShapeInferContext_GetInputCount(const OrtShapeInferContext& context, size_t& out) { out = context.inputs.size(); }

void ShapeInferContext_GetInputTypeShape(const OrtShapeInferContext& context, size_t index,
                                         OrtTensorTypeAndShapeInfo*& out) {
  out = &At(context.inputs, index, "input");
}

// onnxruntime's C++ wrapper passes float unless it is told otherwise, so a type that the operator declares comes first.
void ShapeInferContext_SetOutputTypeShape(const OrtShapeInferContext& context, size_t index,
                                          const OrtTensorTypeAndShapeInfo& info) {
  DeclaredType& output = At(context.outputs, index, "output");
  output.shape = info.ToDeclared().shape;
  if (OutputTypeOf(context.info.op, index, {}) == DataType::kUnknown && info.type != DataType::kUnknown) {
    output.element = info.type;
  }
}

}  // namespace ortolan::capi
