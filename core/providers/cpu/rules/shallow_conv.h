#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

// A graph's outputs leave channels-first. Where a convolution that makes one sums few terms, transposing its result
// would cost more than computing it, so it becomes a product of its weights and its unfolded input.
void UnfoldShallowOutputs(Graph& graph, const Provider& provider, const Context& context);

}  // namespace ortolan
