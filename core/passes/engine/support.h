#pragma once

#include "graph/graph.h"
#include "ops/common/registry.h"

namespace ortolan {

// The newest opset that this build knows of a standard domain. Nothing for any other.
std::optional<int64_t> NewestOpset(std::string_view domain);

// Throws one error that lists every operator and opset which the graph needs and this build lacks.
void CheckSupport(const Graph& graph, const Registry& registry);

}  // namespace ortolan
