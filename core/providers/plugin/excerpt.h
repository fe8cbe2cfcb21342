#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/delegate.h"

namespace ortolan {

// Nothing if the node can be shown to a delegate.
std::optional<std::string> WhyNotShown(const Node& node);

// What joins some nodes to the rest of their graph. Constants are no inputs.
struct Boundary {
  explicit Boundary(std::span<Node* const> nodes);

  std::vector<Edge*> inputs, outputs;
};

// The nodes must be in an order that can run.
Excerpt WriteExcerpt(std::span<Node* const> nodes, const Boundary& boundary);

}  // namespace ortolan
