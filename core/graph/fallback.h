#pragma once

#include <span>

#include "graph/graph.h"

namespace ortolan {

// Gives `fused` copies of `root` and the nodes absorbed with it as its fallback.
// Whatever those read and `fused` does not becomes a capture.
void AttachFallback(Graph& graph, Node& fused, const Node& root, std::span<Node* const> absorbed);

}  // namespace ortolan
