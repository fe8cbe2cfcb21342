#pragma once

#include "graph/graph.h"

namespace ortolan {

// Keeps one of each set of equal small constants, and of nodes that do the same to the same inputs.
void EliminateCommonSubexpressions(Graph& graph);

}  // namespace ortolan
