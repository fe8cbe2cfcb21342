#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

constexpr std::string_view kGradient = "ai.onnx.preview.training:Gradient";
constexpr Declaration kExpandsGradients = {.matches = kGradient};

// Replaces each Gradient node by the nodes that compute it, in reverse mode. It works on the graph as the file has it:
// a sweep would fold the weights away that the gradient is taken by.
void ExpandGradients(Graph& graph, const Context& context);

}  // namespace ortolan
