#pragma once

// The one way into this folder, which ORTOLAN_FUSED_LOOPS=OFF leaves out.

#include "graph/graph.h"
#include "passes/engine/fusion_log.h"

namespace ortolan {

// These passes save passes over memory, and the cost of small nodes, among the nodes of the CPU provider. They come
// after the fusions of patterns, so that they take nothing from them. `whole_runs` says that every run will ask for
// all outputs. `log` may be null.

// Moves each connected set of elementwise nodes that fits into the epilogue of the product or convolution before it.
void FuseChains(Graph& graph, const Provider& cpu, bool whole_runs, FusionLog* log);

// The operators on a few columns each that lead to a Concat of a table become one ColumnLoop. Then each connected set
// of elementwise nodes of one shape goes into a norm beside it, or into the reduction after it, or becomes an
// ElementLoop.
void FuseLoops(Graph& graph, const Provider& cpu, bool whole_runs, FusionLog* log);

}  // namespace ortolan
