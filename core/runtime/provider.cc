#include "runtime/provider.h"

namespace ortolan {

void ListNodes(const Graph& graph, const Provider& provider, std::vector<Assignment>& rows) {
  for (const Node& node : graph.nodes) {
    rows.push_back({node.label, node.op, &provider, !node.bodies.empty()});
    for (const Body& body : node.bodies) ListNodes(*body.graph, provider, rows);
  }
}

void GiveRestTo(const Provider& provider, Graph& graph) {
  for (Node& node : graph.nodes) {
    if (node.provider == nullptr) node.provider = &provider;
    for (const Body& body : node.bodies) GiveRestTo(provider, *body.graph);
  }
}

}  // namespace ortolan
