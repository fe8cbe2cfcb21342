#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/format.h"

namespace ortolan {
namespace {

bool IsUnread(const Node& node) {
  return std::ranges::all_of(node.outputs, [](const Edge* edge) { return edge == nullptr || edge->readers().empty(); });
}

class Printer {
 public:
  explicit Printer(std::string& out) : out_(out) {}

  void PrintGraph(const Graph& graph, const std::string& indent) {
    out_ += Format("{}inputs {}\n", indent, Edges(graph.inputs, true));
    for (const Node& node : graph.nodes) {
      const std::span own_inputs(node.inputs.begin(), node.InputCount());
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

Edge* Graph::AddEdge(std::string name) {
  edges_.emplace_back().name = std::move(name);
  return &edges_.back();
}

Graph::Place Graph::Insert(Place before, Node node) {
  const auto place = nodes.insert(before, std::move(node));
  place->place = place;
  SetInputs(*place, std::exchange(place->inputs.edges_, {}));
  SetOutputs(*place, std::exchange(place->outputs.edges_, {}));
  return place;
}

Graph::Place Graph::InsertCopy(Place before, const Node& node, std::vector<Edge*> inputs, std::vector<Edge*> outputs) {
  Node copy = node;
  copy.inputs.edges_ = std::move(inputs);
  copy.outputs.edges_ = std::move(outputs);
  return Insert(before, std::move(copy));
}

bool Graph::Unlink(Edge* edge, std::list<Reader>::iterator entry) {
  if (edge == nullptr) return false;
  edge->readers_.erase(entry);
  if (!edge->readers_.empty()) return false;
  edge->constant = {};
  return true;
}

void Graph::Redirect(Reader reader, Edge& edge) {
  EdgeList& list = ListOf(reader);
  list.edges_.resize(std::max(list.size(), reader.index + 1));
  list.entries_.resize(list.size());
  const auto entry = edge.readers_.insert(edge.readers_.end(), reader);
  Unlink(std::exchange(list.edges_[reader.index], &edge), std::exchange(list.entries_[reader.index], entry));
}

void Graph::Forward(Edge& old, Edge& successor) {
  if (&old == &successor) return;
  for (const Reader& reader : old.readers_) ListOf(reader).edges_[reader.index] = &successor;
  successor.readers_.splice(successor.readers_.end(), old.readers_);
  old.constant = {};
  if (successor.name.empty()) successor.name = old.name;
}

void Graph::SetInputs(Node& node, std::vector<Edge*> edges) {
  // The new entries come first, so that a constant which the node still reads is not freed.
  std::vector<std::list<Reader>::iterator> entries(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    if (edges[i] != nullptr) entries[i] = edges[i]->readers_.insert(edges[i]->readers_.end(), {&node, i});
  }
  node.inputs.edges_.swap(edges);
  node.inputs.entries_.swap(entries);
  for (size_t i = 0; i < edges.size(); ++i) Unlink(edges[i], entries[i]);
}

void Graph::SetOutputs(Node& node, std::vector<Edge*> edges) {
  for (Edge* old : std::exchange(node.outputs.edges_, std::move(edges))) {
    if (old != nullptr && old->producer_ == &node) old->producer_ = nullptr;
  }
  for (Edge* edge : node.outputs) {
    if (edge != nullptr) edge->producer_ = &node;
  }
}

void Graph::SwapProducers(Edge& a, Edge& b) {
  std::iter_swap(std::ranges::find(a.producer_->outputs.edges_, &a),
                 std::ranges::find(b.producer_->outputs.edges_, &b));
  std::swap(a.producer_, b.producer_);
}

void Graph::Erase(Node& node) {
  SetInputs(node, {});
  SetOutputs(node, {});
  nodes.erase(node.place);
}

void Graph::RemoveIfUnread(Node& node) {
  if (!IsUnread(node)) return;
  // The dead part may be one long chain, on which recursion would overflow the stack.
  SmallVector<Node*> unread = {&node};
  while (!unread.empty()) {
    Node& dead = *unread.back();
    unread.pop_back();
    for (size_t i = 0; i < dead.inputs.size(); ++i) {
      Edge* edge = std::exchange(dead.inputs.edges_[i], nullptr);
      if (Unlink(edge, dead.inputs.entries_[i]) && edge->producer_ != nullptr && IsUnread(*edge->producer_))
        unread.push_back(edge->producer_);
    }
    Erase(dead);
  }
}

bool HasAnyOf(const Graph& graph, std::string_view operators) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return IsListed(node.op, operators) ||
           std::ranges::any_of(node.bodies, [&](const Body& body) { return HasAnyOf(*body.graph, operators); });
  });
}

void Print(std::string& out, const Graph& graph) { Printer(out).PrintGraph(graph, ""); }

}  // namespace ortolan
