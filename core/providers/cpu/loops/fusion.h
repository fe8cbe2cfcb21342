#pragma once

// The one way into this folder, which ORTOLAN_FUSED_LOOPS=OFF leaves out.

#include "graph/graph.h"
#include "passes/engine/fusion_log.h"

namespace ortolan {

// Saves passes over memory, and the cost of small nodes, among the nodes of the CPU provider:
//
//   - The operators on a few columns each that lead to a Concat of a table become one ColumnLoop.
//   - Each connected set of elementwise nodes of one shape becomes an Expression. That goes into the epilogue of the
//     product or convolution before it, into a norm beside it, or into the reduction after it. Failing that, it becomes
//     an ElementLoop.
//
// It comes after the fusions of patterns, so that it takes nothing from them. `log` may be null.
void FuseLoops(Graph& graph, const Provider& cpu, FusionLog* log);

}  // namespace ortolan
