#include "providers/cpu/weights/prefetching.h"

namespace ortolan {

void PlanPrefetching(Graph& graph) {
  Panels next;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const Body& body : node->bodies) PlanPrefetching(*body.graph);
    const auto* operation = dynamic_cast<const PrefetchesWeights*>(node->operation.get());
    if (operation == nullptr) continue;
    const Panels own = operation->FirstWeights(*node);
    if (next.data != nullptr) node->operation = operation->Prefetching(next);
    if (own.data != nullptr) next = own;
  }
}

}  // namespace ortolan
