#include "graph/fallback.h"

#include <algorithm>
#include <unordered_map>

namespace ortolan {
namespace {

class Copier {
 public:
  Copier(Node& fused, std::span<Node* const> absorbed, Graph& graph)
      : fused_(fused), absorbed_(absorbed), graph_(graph) {
    for (const Edge* edge : fused.inputs) graph_.inputs.push_back(edge == nullptr ? graph_.AddEdge("") : CopyOf(*edge));
  }

  // After whatever absorbed nodes it depends on.
  Node& CopyNode(const Node& node) {
    Node copy = node;
    for (Edge*& edge : copy.inputs) edge = edge == nullptr ? nullptr : CopyInput(*edge);
    for (Edge*& edge : copy.outputs) edge = edge == nullptr ? nullptr : CopyOf(*edge);
    return *graph_.Insert(graph_.nodes.end(), std::move(copy));
  }

 private:
  Edge* CopyOf(const Edge& edge) {
    Edge* copy = graph_.AddEdge(edge.name);
    copy->info = edge.info;
    copies_.emplace(&edge, copy);
    return copy;
  }

  Edge* CopyInput(Edge& edge) {
    if (copies_.contains(&edge)) return copies_.at(&edge);
    if (edge.constant) {
      CopyOf(edge)->constant = edge.constant;
    } else if (std::ranges::find(absorbed_, edge.producer) != absorbed_.end()) {
      CopyNode(*edge.producer);
    } else {
      graph_.inputs.push_back(CopyOf(edge));
      fused_.inputs.push_back(&edge);
      ++fused_.captures;
    }
    return copies_.at(&edge);
  }

  Node& fused_;
  std::span<Node* const> absorbed_;
  Graph& graph_;
  std::unordered_map<const Edge*, Edge*> copies_;
};

}  // namespace

void AttachFallback(Node& fused, const Node& root, std::span<Node* const> absorbed) {
  auto graph = std::make_shared<Graph>();
  graph->AddOutput(Copier(fused, absorbed, *graph).CopyNode(root).outputs.front());
  fused.fallback = std::move(graph);
}

}  // namespace ortolan
