#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"
#include "onnx/proto.h"

namespace ortolan::onnx {

// Joins a model's nodes by edges in place of names, with functions inlined and each subgraph's outer values made
// captures. The graph takes `inputs`, and the initializers of other names become constants.
void Import(const ModelProto& model, std::span<const Port> inputs, Graph& graph, const Context& context);

}  // namespace ortolan::onnx
