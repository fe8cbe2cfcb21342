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

// Why a node cannot be offered to a delegate, or nothing if it can.
std::optional<std::string> WhyNotShown(const Node& node);

// The values that enter and leave a set of nodes. Constants do not count as inputs.
struct Boundary {
  explicit Boundary(std::span<Node* const> nodes);

  std::vector<Edge*> inputs, outputs;
};

// Gives each value a unique name, which is the same when nodes are offered and when their regions are compiled.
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
