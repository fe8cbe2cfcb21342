#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"
#include "onnx/proto.h"

namespace ortolan::onnx {

// Builds a Graph from a parsed model: names become edges, functions are inlined, and the outer values that a subgraph
// reads become its captures. `inputs` become the graph's inputs, and all other initializers become constants.
void Import(const ModelProto& model, std::span<const Port> inputs, Graph& graph, const Context& context);

}  // namespace ortolan::onnx
