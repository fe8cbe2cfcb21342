#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/format.h"

namespace ortolan {
namespace {

bool IsUnread(const Node& node) {
  return std::ranges::none_of(node.outputs, [](const Edge* edge) { return edge != nullptr && edge->readers > 0; });
}

Edge* Latest(Edge* edge) {
  while (edge != nullptr && edge->successor != nullptr) edge = edge->successor;
  return edge;
}

// Returns the edge's producer if this has left nothing reading it.
Node* DropReader(Edge& edge) {
  if (--edge.readers > 0) return nullptr;
  edge.constant = {};
  edge.prepared.reset();
  return edge.producer != nullptr && IsUnread(*edge.producer) ? edge.producer : nullptr;
}

class Printer {
 public:
  explicit Printer(std::string& out) : out_(out) {}

  void PrintGraph(const Graph& graph, const std::string& indent) {
    out_ += Format("{}inputs {}\n", indent, Edges(graph.inputs, true));
    for (const Node& node : graph.nodes) {
      const std::span own_inputs(node.inputs.data(), node.InputCount());
      out_ += Format("{}{} = {}({})", indent, Edges(node.outputs, true), node.op, Edges(own_inputs, false));
      for (const Attribute& attribute : node.attributes.all()) PrintAttribute(attribute);
      out_ += node.fallback != nullptr ? " guarded\n" : "\n";
      for (const Body& body : node.bodies) PrintGraph(*body.graph, indent + "    ");
    }
    out_ += Format("{}outputs {}\n", indent, Edges(graph.outputs(), false));
  }

 private:
  std::string Edges(std::span<Edge* const> edges, bool with_types) {
    std::string text;
    for (const Edge* edge : edges) {
      if (!text.empty()) text += ", ";
      if (edge == nullptr) {
        text += '-';
      } else if (edge->constant) {
        Print(text, edge->constant);
      } else {
        text += Format("%{}", numbers_.emplace(edge, numbers_.size()).first->second);
        if (with_types) text += Format(": {}", edge->info);
      }
    }
    return text;
  }

  void PrintAttribute(const Attribute& attribute) {
    constexpr size_t kLongest = 60;
    std::string text =
        std::visit([&](const auto& value) { return Format("{}={}", attribute.name, value); }, attribute.data);
    if (text.size() > kLongest) text.replace(text.begin() + kLongest, text.end(), 3, '.');
    out_ += Format(" {}", Quoted{text});
  }

  std::string& out_;
  std::unordered_map<const Edge*, size_t> numbers_;
};

}  // namespace

void Edge::SetConstant(Tensor tensor) {
  info = {tensor.type(), ToDims(tensor.shape())};
  constant = std::move(tensor);
}

Edge* Graph::AddEdge(std::string name) { return &edges_.emplace_back(Edge{std::move(name)}); }

void Graph::AddOutput(Edge* edge) {
  ++edge->readers;
  outputs_.push_back(edge);
}

Graph::Place Graph::Insert(Place before, Node node) {
  const auto place = nodes.insert(before, std::move(node));
  place->place = place;
  for (Edge* edge : place->inputs) {
    if (edge != nullptr) ++edge->readers;
  }
  for (Edge* edge : place->outputs) {
    if (edge != nullptr) edge->producer = &*place;
  }
  return place;
}

void Graph::Forward(Edge& old, Edge& successor) {
  successor.readers += std::exchange(old.readers, 0);
  old.successor = &successor;
  old.constant = {};
  if (successor.name.empty()) successor.name = old.name;
}

void Graph::FollowSuccessors(std::vector<Edge*>& edges) {
  for (Edge*& edge : edges) edge = Latest(edge);
}

void Graph::RemoveIfUnread(Node& node) {
  if (!IsUnread(node)) return;
  // A list, not recursion: the dead part may be one long chain.
  SmallVector<Node*> unread = {&node};
  while (!unread.empty()) {
    const Node& dead = *unread.back();
    unread.pop_back();
    for (Edge* edge : dead.inputs) {
      if (edge == nullptr) continue;
      if (Node* producer = DropReader(*Latest(edge))) unread.push_back(producer);
    }
    for (Edge* edge : dead.outputs) {
      if (edge != nullptr) edge->producer = nullptr;
    }
    nodes.erase(dead.place);
  }
}

void Graph::Release(Edge& edge) {
  if (Node* producer = DropReader(edge)) RemoveIfUnread(*producer);
}

void Print(std::string& out, const Graph& graph) { Printer(out).PrintGraph(graph, ""); }

}  // namespace ortolan
