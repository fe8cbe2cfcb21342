#pragma once

#include "graph/graph.h"

namespace ortolan {

// Makes one ElementLoop of each connected set of the CPU's elementwise nodes that provably have one shape. It comes
// after every other fusion, so that it takes nothing from them.
void FuseElements(Graph& graph);

}  // namespace ortolan
