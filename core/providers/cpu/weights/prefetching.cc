#include "providers/cpu/weights/prefetching.h"

#include "providers/cpu/ops/packed_low_bits.h"

namespace ortolan {

void PlanPrefetching(Graph& graph) {
  Panels next;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const Body& body : node->bodies) PlanPrefetching(*body.graph);
    const auto* operation = dynamic_cast<const PrefetchesWeights*>(node->operation.get());
    // Prefetching has been measured to pay only for floating-point weights.
    if (operation == nullptr || node->op == kLowBitLinear) continue;
    const Panels own = operation->FirstWeights(*node);
    if (next.data != nullptr) node->operation = operation->Prefetching(next);
    if (own.data != nullptr) next = own;
  }
}

}  // namespace ortolan
