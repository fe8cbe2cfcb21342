#pragma once

#include "graph/graph.h"
#include "passes/engine/sweep.h"

namespace ortolan {

// Packs the quantised weights that the CPU has kernels for, and lets the rest fold to floats.
void PackQuantized(Graph& graph, Sweeper& sweeper, const Provider& provider);

}  // namespace ortolan
