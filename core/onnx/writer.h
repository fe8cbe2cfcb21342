#pragma once

#include <string>

#include "graph/graph.h"
#include "onnx/reader.h"

namespace ortolan {

// Takes a graph whose nodes are as a file had them, and whose names are unique.
std::string WriteModel(const Signature& signature, const Graph& graph);

}  // namespace ortolan
