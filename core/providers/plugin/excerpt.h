#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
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

// Gives each value a name of its own, which is the same in an offer and in the regions that come of it.
class ValueNames {
 public:
  const std::string& Of(const Edge& edge);

 private:
  std::unordered_map<const Edge*, std::string> names_;
  std::unordered_set<std::string> taken_;
};

// The nodes must be in an order that can run.
Excerpt WriteExcerpt(std::span<Node* const> nodes, const Boundary& boundary, ValueNames& names);

}  // namespace ortolan
