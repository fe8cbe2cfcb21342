#include "providers/cpu/weights/linking.h"

namespace ortolan {

void LinkWeights(Graph& graph) {
  Panels next;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const Body& body : node->bodies) LinkWeights(*body.graph);
    const auto* streams = dynamic_cast<const StreamsWeights*>(node->operation.get());
    if (streams == nullptr) continue;
    const Panels own = streams->FirstWeights();
    if (next.data != nullptr) node->operation = streams->Before(next);
    if (own.data != nullptr) next = own;
  }
}

}  // namespace ortolan
