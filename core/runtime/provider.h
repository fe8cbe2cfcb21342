#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/graph.h"
#include "passes/engine/sweep.h"

namespace ortolan {

// Something that runs nodes: the CPU, or a Delegate.
class Provider {
 public:
  virtual ~Provider() = default;

  // As in "CPUExecutionProvider".
  virtual std::string_view name() const = 0;
};

// Which provider runs a node, and why the providers before it declined.
struct Assignment {
  std::string node;  // In words, as errors name it.
  std::string op;
  const Provider* provider;
  bool runs_subgraphs;
  int64_t region = -1;  // Counts the delegates' regions from 0.
  std::vector<std::pair<const Provider*, std::string>> declined;
};

// A row for each node, followed by those of its subgraphs, that gives it to `provider`.
void ListNodes(const Graph& graph, const Provider& provider, std::vector<Assignment>& rows);

// Gives `provider` each node, in subgraphs too, that no other has taken.
void GiveRestTo(const Provider& provider, Graph& graph);

}  // namespace ortolan
