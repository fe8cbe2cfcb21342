#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attributes.h"
#include "graph/operator.h"
#include "graph/value_info.h"

namespace ortolan {

class Graph;
class Provider;
struct Node;

// One use of a value: input `index` of a node or, without a node, output `index` of the graph.
struct Reader {
  Node* node;
  size_t index;
};

// A value: a graph's input, a constant, or an output of a node.
class Edge {
 public:
  std::string name;
  ValueInfo info;
  std::optional<Dims> contents;  // The elements of a small integer tensor.
  Tensor constant;               // Dense, if there is one. It is freed when its last reader goes.
  // For a 16-bit scalar that a patch has made, the number before rounding.
  std::optional<float> unrounded;
  // For a float32 constant that has been widened, its type in the model.
  std::optional<DataType> rounded_to;
  // It is the result of a Cast that a decomposition has made for its own accuracy, and that the model did not ask for.
  bool inner_cast = false;

  // Null for an input or a constant.
  Node* producer() const { return producer_; }
  // In no particular order. A node that reads the value twice is listed twice.
  const std::list<Reader>& readers() const { return readers_; }

  void SetConstant(Tensor tensor);

 private:
  friend class Graph;

  Node* producer_ = nullptr;
  std::list<Reader> readers_;
};

// The inputs or the outputs of a node, with null where one is left out. Only Graph can change them.
class EdgeList {
 public:
  EdgeList() = default;
  EdgeList(std::vector<Edge*> edges) : edges_(std::move(edges)) {}
  EdgeList(std::initializer_list<Edge*> edges) : edges_(edges) {}
  EdgeList(const EdgeList& other) : edges_(other.edges_) {}
  EdgeList& operator=(const EdgeList&) = delete;

  const std::vector<Edge*>& vector() const { return edges_; }
  auto begin() const { return edges_.begin(); }
  auto end() const { return edges_.end(); }
  size_t size() const { return edges_.size(); }
  bool empty() const { return edges_.empty(); }
  Edge* operator[](size_t index) const { return edges_[index]; }
  Edge* front() const { return edges_.front(); }
  Edge* back() const { return edges_.back(); }

 private:
  friend class Graph;

  std::vector<Edge*> edges_;
  // For each input, its entry among the edge's readers, so that it is removed in constant time.
  std::vector<std::list<Reader>::iterator> entries_;
};

// A graph that an attribute holds.
struct Body {
  std::string attribute;
  std::shared_ptr<Graph> graph;
};

struct Node {
  // The opset of a node that Ortolan made itself.
  static constexpr int64_t kNewestOpset = INT64_MAX;

  std::string op;     // As in Operator::name.
  std::string label;  // How messages name the model's node that this is, or came from.
  int64_t opset = kNewestOpset;
  Attributes attributes;
  EdgeList inputs;
  EdgeList outputs;

  // The last inputs are values that the bodies, or the fallback, read from outside. Each body takes them all, after
  // its own inputs.
  size_t captures = 0;
  std::vector<Body> bodies;
  // The nodes that a fused node replaced, which run when one of its guards fails. It takes all of the node's inputs.
  std::shared_ptr<const Graph> fallback;

  // Set when a sweep first reaches the node.
  const Operator* record = nullptr;
  std::shared_ptr<const Operation> operation;
  const Provider* provider = nullptr;

  std::list<Node>::iterator place;  // Set by Graph.

  size_t InputCount() const { return inputs.size() - captures; }
  // Null where it is left out.
  Edge* In(size_t input) const { return input < InputCount() ? inputs[input] : nullptr; }
  // Whether anything reads an output.
  bool Wants(size_t output) const {
    return output < outputs.size() && outputs[output] != nullptr && !outputs[output]->readers().empty();
  }

  // Null unless the operation is an Op.
  template <class Op>
  const Op* As() const {
    const auto* typed = dynamic_cast<const OperationOf<Op>*>(operation.get());
    return typed == nullptr ? nullptr : &typed->op();
  }
};

// Only Graph can add, remove or move nodes.
class NodeList : std::list<Node> {
 public:
  using list::begin, list::end, list::rbegin, list::rend, list::size, list::empty;

 private:
  friend class Graph;
};

// Nodes in topological order. One type serves from the model reader to the executor.
//
// Each edit keeps the producer and the readers of every edge up to date, in a time that is proportional to the
// connections that it changes. The caller must keep the order, and leave no value without a source. Verify checks both.
class Graph {
 public:
  using Place = std::list<Node>::iterator;

  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::vector<Edge*> inputs;
  NodeList nodes;
  // What the file declares for a body's own inputs and for its outputs. These are only hints.
  std::vector<ValueInfo> declared_inputs, declared_outputs;

  const std::vector<Edge*>& outputs() const { return outputs_.vector(); }

  Edge* AddEdge(std::string name);
  void AdoptEdges(std::list<Edge>& edges) { edges_.splice(edges_.end(), edges); }
  void AddOutput(Edge* edge) { Redirect({nullptr, outputs_.size()}, *edge); }

  // The node becomes a reader of its inputs, and the producer of its outputs in place of any other.
  Place Insert(Place before, Node node);
  // Inserts a copy of a node, with other inputs and outputs.
  Place InsertCopy(Place before, const Node& node, std::vector<Edge*> inputs, std::vector<Edge*> outputs);
  void MoveToEnd(Node& node) { nodes.splice(nodes.end(), nodes, node.place); }

  // Makes one reader read `edge`. An index past the end adds an input, or an output of the graph.
  void Redirect(Reader reader, Edge& edge);
  // Makes all readers of `old` read `successor`, which also takes its name if it has none.
  void Forward(Edge& old, Edge& successor);
  static void SetInputs(Node& node, std::vector<Edge*> edges);
  static void SetOutputs(Node& node, std::vector<Edge*> edges);
  // Each of two nodes' outputs takes the place of the other. Their readers stay.
  static void SwapProducers(Edge& a, Edge& b);

  // Removes just this node. Any output that is still read must get another producer.
  void Erase(Node& node);
  // Removes the node if nothing reads it, and then whatever only it read.
  void RemoveIfUnread(Node& node);

  // Throws an internal error unless every value has one source that comes before its readers, and all producers and
  // readers are as the nodes say. Bodies and fallbacks are checked too.
  void Verify() const;

 private:
  EdgeList& ListOf(const Reader& reader) { return reader.node != nullptr ? reader.node->inputs : outputs_; }
  // Takes an entry from the edge's readers, and says whether it was the last.
  static bool Unlink(Edge* edge, std::list<Reader>::iterator entry);

  std::list<Edge> edges_;
  EdgeList outputs_;
};

// Whether ORTOLAN_VERIFY=1 was set, as the tests do. Graphs are then verified after each pass, and patches may make
// only the operators that were declared.
bool VerifiesGraphs();
// Verifies the graph if so, and names the pass in any error.
void VerifyAfter(std::string_view pass, const Graph& graph);

// Whether the graph or one of its bodies has any of these operators, whose names are separated by spaces.
bool HasAnyOf(const Graph& graph, std::string_view operators);

// One line for each node, for people.
void Print(std::string& out, const Graph& graph);

}  // namespace ortolan
