#pragma once

#include <string>
#include <vector>

#include "onnx/proto.h"

namespace ortolan::onnx {

// Moves each node after those that it reads, its subgraphs included, and otherwise keeps the order. Throws on a cycle.
void SortNodes(std::vector<NodeProto>& nodes);

// The names that a graph reads and does not define, given those of the graphs in it.
std::vector<std::string> OuterNames(const GraphProto& graph);

}  // namespace ortolan::onnx
