#pragma once

#include <list>
#include <vector>

#include "graph/graph.h"
#include "providers/cpu/loops/output_sets.h"

namespace ortolan {

// Connected elementwise nodes, in an order that can run. Those whose results others read provably have one shape. No
// other node reads them before the last, so all can move to its place.
using Group = std::vector<Node*>;

// Every elementwise node of the CPU is in one group, if need be alone. The groups are in the order of their last nodes.
std::list<Group> FindGroups(Graph& graph, const Provider& cpu, const OutputSets& output_sets);

}  // namespace ortolan
