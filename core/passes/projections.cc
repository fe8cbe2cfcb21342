#include "passes/projections.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/patch.h"

namespace ortolan {
namespace {

bool IsMergeable(const Node& node) {
  const auto is_own_constant = [](const Edge* edge) { return edge != nullptr && edge->constant && edge->readers == 1; };
  return node.op == "ortolan:Linear" && is_own_constant(node.In(1)) && node.In(1)->constant.rank() == 2 &&
         (node.In(2) == nullptr || node.In(2)->constant);
}

void MergeProducts(Graph& graph, const std::vector<Node*>& siblings) {
  Patch patch(*siblings.front());
  Wires weights, biases;
  Shape widths;
  for (const Node* node : siblings) {
    weights.push_back(patch.Use(node->In(1)));
    widths.push_back(node->In(1)->constant.dim(1));
    const Wire bias = patch.Use(node->In(2));
    biases.push_back(bias ? bias : patch.Op("Expand", {patch.Scalar(0, weights.back()), patch.Ints({widths.back()})}));
  }
  const Wire product = patch.Op("ortolan:Linear", {patch.In(0), patch.Op("Concat", weights, {{"axis", 1}}),
                                                   patch.Op("Concat", biases, {{"axis", 0}})});
  const Wires parts = patch.Op("Split", {product, patch.Ints(widths)}, {{"axis", -1}}, siblings.size());
  patch.Replace(parts.front());
  patch.Apply(graph);
  for (size_t i = 1; i < siblings.size(); ++i) {
    Graph::Forward(*siblings[i]->outputs.front(), *parts[i].edge());
    graph.RemoveIfUnread(*siblings[i]);
  }
}

bool IsAttention(const Node& node) { return node.op.ends_with("Attention"); }

// The input that attention still reads, in effect, when it reads this value; or null.
const Edge* SourceOf(const Edge& edge) {
  const Node* node = edge.producer;
  if (node == nullptr) return nullptr;
  if (node->op == "ortolan:Append") return node->In(1);
  const bool rotates = node->op == "ortolan:RotateHalves" || node->op.ends_with("RotaryEmbedding");
  return edge.readers == 1 && (rotates || node->record->traits.view) ? node->In(0) : nullptr;
}

// The products whose results only attention reads. Merging others could cost them a fused activation or residual.
std::unordered_set<const Node*> FindProjections(const Graph& graph) {
  std::unordered_set<const Node*> projections;
  for (const Node& node : graph.nodes) {
    if (!IsAttention(node)) continue;
    for (size_t input = 0; input < 3; ++input) {
      const Edge* edge = node.In(input);
      if (edge == nullptr) continue;
      while (const Edge* source = SourceOf(*edge)) edge = source;
      if (edge->readers == 1 && edge->producer != nullptr && IsMergeable(*edge->producer))
        projections.insert(edge->producer);
    }
  }
  return projections;
}

}  // namespace

void MergeProjections(Graph& graph) {
  const std::unordered_set<const Node*> projections = FindProjections(graph);
  std::unordered_map<const Edge*, size_t> group_of_input;
  std::vector<std::vector<Node*>> groups;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) MergeProjections(*body.graph);
    if (!projections.contains(&node)) continue;
    const auto [entry, is_new] = group_of_input.emplace(node.In(0), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(&node);
  }
  for (const std::vector<Node*>& group : groups) {
    if (group.size() > 1) MergeProducts(graph, group);
  }
}

}  // namespace ortolan
