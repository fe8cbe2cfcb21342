#pragma once

#include <string>
#include <vector>

#include "onnx/proto.h"

namespace ortolan::onnx {

// A stable topological sort, which also counts the values that a node's subgraphs read. Throws on a cycle.
void SortNodes(std::vector<NodeProto>& nodes);

// The names that a graph reads from outer scopes. The `outer_names` of its subgraphs must be set.
std::vector<std::string> OuterNames(const GraphProto& graph);

}  // namespace ortolan::onnx
