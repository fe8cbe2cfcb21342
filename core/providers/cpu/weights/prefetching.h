#pragma once

#include <memory>

#include "graph/graph.h"
#include "kernels/gemm/panels.h"

namespace ortolan {

// An operation that reads packed weights, and can prefetch the start of the next operation's while it finishes.
class PrefetchesWeights {
 public:
  // The first weights that it reads, of those that are worth prefetching. They have no data if there are none.
  virtual Panels FirstWeights(const Node& node) const = 0;
  // A copy that prefetches `next`.
  virtual std::shared_ptr<const Operation> Prefetching(const Panels& next) const = 0;

 protected:
  ~PrefetchesWeights() = default;
};

// Tells each such operation where the next one's weights are. Those must not be moved or dropped afterwards.
void PlanPrefetching(Graph& graph);

}  // namespace ortolan
