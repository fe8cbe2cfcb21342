#pragma once

#include "base/threads/context.h"
#include "onnx/proto.h"

namespace ortolan::onnx {

// Reads onnxruntime's .ort format, which holds an ONNX graph as FlatBuffers tables. What the file records of
// onnxruntime's own kernels and of optimisations to replay at load is ignored: the graph is complete without it.
ModelProto ParseOrtModel(Stream& stream, TensorReader& tensors, const Context& context);

}  // namespace ortolan::onnx
