#pragma once

#include <string>

#include "graph/graph.h"
#include "onnx/message.h"
#include "onnx/reader.h"

namespace ortolan {

// Takes a graph whose nodes are as a file had them, and whose names are unique. `store` is offered each
// initializer and the value of each Constant node.
std::string WriteModel(const Signature& signature, const Graph& graph, const onnx::DataStore& store = {});

}  // namespace ortolan
