#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/format.h"
#include "onnx/writer.h"
#include "session/loader.h"
#include "session/session.h"

namespace ortolan {
namespace {

// Renames edges until no two share a name, as those of inlined functions and of subgraphs may.
class Namer {
 public:
  // The last `captures` inputs already have the names of their outer values.
  void NameGraph(Graph& graph, size_t captures) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      if (i + captures < graph.inputs.size()) Name(graph.inputs[i]);
      named_.insert(graph.inputs[i]);
    }
    std::ranges::for_each(graph.outputs(), [&](Edge* edge) { Name(edge); });
    for (Node& node : graph.nodes) {
      for (const auto* edges : {&node.inputs, &node.outputs})
        std::ranges::for_each(*edges, [&](Edge* edge) { Name(edge); });
    }
    for (const Node& node : graph.nodes) {
      for (const Body& body : node.bodies) {
        const auto captured = std::span(body.graph->inputs).last(node.captures);
        for (size_t i = 0; i < captured.size(); ++i) captured[i]->name = node.inputs[node.InputCount() + i]->name;
        NameGraph(*body.graph, node.captures);
      }
    }
  }

 private:
  void Name(Edge* edge) {
    if (edge == nullptr || !named_.insert(edge).second) return;
    while (!names_.insert(edge->name).second) edge->name += Format("_{}", named_.size());
  }

  std::unordered_set<const Edge*> named_;
  std::unordered_set<std::string> names_;
};

void MakeNamesUnique(Graph& graph) { Namer().NameGraph(graph, 0); }

// Gives the nodes of a graph as it was read the values that folding found for them, by their names.
void AdoptConstants(const Graph& folded, Graph& graph) {
  std::unordered_map<std::string_view, const Tensor*> constants;
  for (const Node& node : folded.nodes) {
    for (const Edge* edge : node.inputs) {
      if (edge != nullptr && edge->constant && !edge->name.empty()) constants.emplace(edge->name, &edge->constant);
    }
  }
  for (auto next = graph.nodes.begin(); next != graph.nodes.end();) {
    Node& node = *next++;
    Graph::FollowSuccessors(node.inputs);
    const auto found =
        node.outputs.size() == 1 && node.Wants(0) ? constants.find(node.outputs[0]->name) : constants.end();
    if (found != constants.end()) {
      Edge* constant = graph.AddEdge("");
      constant->SetConstant(*found->second);
      Graph::Forward(*node.outputs[0], *constant);
    }
    graph.RemoveIfUnread(node);
  }
  graph.FollowSuccessorsOfOutputs();
}

}  // namespace

std::string ExportModel(Env& env, const ModelSource& source, const SessionOptions& options, StopToken& stop) {
  SessionOptions basic = options;
  basic.optimization = std::min(options.optimization, Optimization::kBasic);
  basic.providers.clear();
  basic.cpu_may_take_rest = true;
  Graph folded, graph;
  const Loaded loaded = Load(env, source, basic, stop, folded, MakeNamesUnique);
  ReadModel(source, graph, Context(nullptr, 1, &stop, Heap()));
  MakeNamesUnique(graph);
  AdoptConstants(folded, graph);
  return WriteModel(loaded.signature, graph);
}

}  // namespace ortolan
