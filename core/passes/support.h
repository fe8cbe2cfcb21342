#pragma once

#include "graph/graph.h"
#include "ops/common/registry.h"

namespace ortolan {

// Throws one error that lists every operator and opset which the graph needs and this build lacks.
void CheckSupport(const Graph& graph, const Registry& registry);

}  // namespace ortolan
