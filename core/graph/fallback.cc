#include "graph/fallback.h"

#include <algorithm>
#include <unordered_map>

namespace ortolan {
namespace {

class Copier {
 public:
  Copier(Graph& outer, Node& fused, std::span<Node* const> absorbed, Graph& graph)
      : outer_(outer), fused_(fused), absorbed_(absorbed), graph_(graph) {
    for (const Edge* edge : fused.inputs) graph_.inputs.push_back(edge == nullptr ? graph_.AddEdge("") : CopyOf(*edge));
  }

  // First copies the absorbed nodes that it depends on.
  Node& CopyNode(const Node& node) {
    std::vector<Edge*> inputs, outputs;
    for (Edge* edge : node.inputs) inputs.push_back(edge == nullptr ? nullptr : CopyInput(*edge));
    for (const Edge* edge : node.outputs) outputs.push_back(edge == nullptr ? nullptr : CopyOf(*edge));
    return *graph_.InsertCopy(graph_.nodes.end(), node, std::move(inputs), std::move(outputs));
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
    } else if (std::ranges::find(absorbed_, edge.producer()) != absorbed_.end()) {
      CopyNode(*edge.producer());
    } else {
      graph_.inputs.push_back(CopyOf(edge));
      outer_.Redirect({&fused_, fused_.inputs.size()}, edge);
      ++fused_.captures;
    }
    return copies_.at(&edge);
  }

  Graph& outer_;
  Node& fused_;
  std::span<Node* const> absorbed_;
  Graph& graph_;
  std::unordered_map<const Edge*, Edge*> copies_;
};

}  // namespace

void AttachFallback(Graph& graph, Node& fused, const Node& root, std::span<Node* const> absorbed) {
  auto fallback = std::make_shared<Graph>();
  fallback->AddOutput(Copier(graph, fused, absorbed, *fallback).CopyNode(root).outputs.front());
  fused.fallback = std::move(fallback);
}

}  // namespace ortolan
