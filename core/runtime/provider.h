#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "graph/graph.h"
#include "passes/sweep.h"

namespace ortolan {

// Something that runs nodes. The CPU is one like any other.
class Provider {
 public:
  virtual ~Provider() = default;

  // As in "CPUExecutionProvider".
  virtual std::string_view name() const = 0;
  virtual bool Claims(const Node& node) const = 0;
  // Rewrites the nodes that it has claimed: its own fusions, layouts and packed weights.
  virtual void Prepare(Graph& graph, Sweeper& sweeper) const = 0;
};

// Gives each node, in subgraphs too, to the first provider that claims it.
void Partition(Graph& graph, std::span<const std::unique_ptr<Provider>> providers);

}  // namespace ortolan
