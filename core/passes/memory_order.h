#pragma once

#include "graph/graph.h"

namespace ortolan {

// Lowers the peak of memory. A node that frees as much as it takes runs as soon as it can, and one that makes nothing
// but outputs of the graph, larger than its inputs, runs last. The rest keep their order, and so do all nodes that
// may have side effects.
void OrderForMemory(Graph& graph);

}  // namespace ortolan
