#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "graph/graph.h"

namespace ortolan {

// Which outputs of a graph need each node. A loop runs whole, so one that gave an early output and read a product for a
// later one would make a run that asks for the first compute that product.
class OutputSets {
 public:
  // For a graph whose runs always give all outputs.
  OutputSets() = default;
  explicit OutputSets(const Graph& graph);

  // Whether one loop of these nodes and their reader would add only elementwise work to any run.
  bool MayJoin(std::span<Node* const> nodes, const Node& reader) const;

 private:
  // A bit for each output. Those that are 64 apart share one.
  struct Masks {
    uint64_t needed_by = 0;
    uint64_t operands_needed_by = UINT64_MAX;  // All of its operands, looking through elementwise nodes.
  };

  std::unordered_map<const Node*, Masks> masks_;
};

}  // namespace ortolan
