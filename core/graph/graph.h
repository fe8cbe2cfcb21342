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

// A value: a graph's input, a constant, or an output of a node.
struct Edge {
  std::string name;
  ValueInfo info;
  std::optional<Dims> contents;          // The elements of a small integer tensor.
  Tensor constant;                       // Dense, if there is one. It is dropped with its last reader.
  std::shared_ptr<const void> prepared;  // What a provider has made of the constant, for its other readers.
  Node* producer = nullptr;
  int64_t readers = 0;  // Inputs of nodes, and outputs of the graph.
  // What has replaced it. Readers follow this when a sweep reaches them, which keeps replacing cheap.
  Edge* successor = nullptr;
  // Of a 16-bit scalar that a patch has made, the number that was meant.
  std::optional<float> unrounded;
  // Of a float32 constant that has been widened, its type in the model.
  std::optional<DataType> rounded_to;
  // It is the result of a Cast that a decomposition has made for its own accuracy, and that the model did not ask for.
  bool inner_cast = false;

  void SetConstant(Tensor tensor);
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
  std::string label;  // The model's node that this is, or came from, in words.
  int64_t opset = kNewestOpset;
  Attributes attributes;
  std::vector<Edge*> inputs;   // Null where one is left out.
  std::vector<Edge*> outputs;  // The same.

  // The last inputs are values that the bodies, or the fallback, read from outside. Each body takes them all, after
  // its own inputs.
  size_t captures = 0;
  std::vector<Body> bodies;
  // What a fused node replaced, for when a guard fails. It takes all of the node's inputs.
  std::shared_ptr<const Graph> fallback;

  // Set when a sweep first reaches the node.
  const Operator* record = nullptr;
  std::shared_ptr<const Operation> operation;
  const Provider* provider = nullptr;

  std::list<Node>::iterator place;

  size_t InputCount() const { return inputs.size() - captures; }
  // Null where it is left out.
  Edge* In(size_t input) const { return input < InputCount() ? inputs[input] : nullptr; }
  // Whether anything reads an output.
  bool Wants(size_t output) const { return output < outputs.size() && outputs[output] && outputs[output]->readers > 0; }

  // Null unless the operation is an Op.
  template <class Op>
  const Op* As() const {
    const auto* typed = dynamic_cast<const OperationOf<Op>*>(operation.get());
    return typed == nullptr ? nullptr : &typed->op();
  }
};

// Nodes in an order that can run. One type serves from the reader to the executor.
class Graph {
 public:
  using Place = std::list<Node>::iterator;

  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  std::vector<Edge*> inputs;
  std::list<Node> nodes;
  // What the file says of a body's own inputs and of its outputs. Hints, and no facts.
  std::vector<ValueInfo> declared_inputs, declared_outputs;

  const std::vector<Edge*>& outputs() const { return outputs_; }

  Edge* AddEdge(std::string name);
  void AddOutput(Edge* edge);
  // Counts the node as a reader of its inputs, and as the producer of its outputs.
  Place Insert(Place before, Node node);
  void AdoptEdges(std::list<Edge>& edges) { edges_.splice(edges_.end(), edges); }

  // Hands all readers of `old` to `successor`, and drops a constant that has none.
  static void Forward(Edge& old, Edge& successor);
  static void FollowSuccessors(std::vector<Edge*>& edges);
  void FollowSuccessorsOfOutputs() { FollowSuccessors(outputs_); }

  // Removes the node if nothing reads it, and then whatever only it read.
  void RemoveIfUnread(Node& node);
  // Counts one reader less, with the same consequences.
  void Release(Edge& edge);

 private:
  std::list<Edge> edges_;
  std::vector<Edge*> outputs_;
};

// One line for each node, for people.
void Print(std::string& out, const Graph& graph);

}  // namespace ortolan
