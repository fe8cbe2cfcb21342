#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"

namespace ortolan {

// A value in a formula that a Patch is building, or null. The results of new nodes have no type or shape yet.
class Wire {
 public:
  Wire() = default;
  Wire(Patch& patch, Edge* edge) : patch_(&patch), edge_(edge) {}

  explicit operator bool() const { return edge_ != nullptr; }
  Patch& patch() const { return *patch_; }
  Edge* edge() const { return edge_; }

  // These three throw for a null wire.
  const ValueInfo& info() const;
  DataType type() const { return info().type; }
  std::optional<int64_t> rank() const;
  // Null unless it is a constant.
  const Tensor* constant() const { return edge_ != nullptr && edge_->constant ? &edge_->constant : nullptr; }

 private:
  Patch* patch_ = nullptr;
  Edge* edge_ = nullptr;
};

using Wires = std::vector<Wire>;

// New nodes to take the place of one, the root. Nothing changes until Apply, so a rule may give up at any point.
// The nodes are of the newest opset, and are lowered, inferred and folded like any other once they are in.
class Patch {
 public:
  // `makes` declares the operators that may be added by name, besides those of the root and of absorbed nodes. Minimal
  // builds rely on it, and tests refuse any other. Arithmetic on wires adds Add, Sub, Mul and Div, and Scalar CastLike.
  explicit Patch(Node& root, std::string_view makes = {}) : root_(root), makes_(makes) {}
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;

  const Node& root() const { return root_; }
  int64_t opset() const { return root_.opset; }
  const Attributes& attributes() const { return root_.attributes; }
  size_t InputCount() const { return root_.InputCount(); }
  size_t OutputCount() const { return root_.outputs.size(); }
  bool Wants(size_t output) const { return root_.Wants(output); }

  // The root's inputs. In throws where one is left out, and Optional gives a null wire.
  Wire In(size_t input);
  Wire Optional(size_t input) { return Use(root_.In(input)); }
  Wires Inputs();
  // Any value that is computed before the root.
  Wire Use(Edge* edge) { return {*this, edge}; }

  Wire Op(std::string_view name, const Wires& inputs, Attributes attributes = {});
  Wires Op(std::string_view name, const Wires& inputs, Attributes attributes, size_t outputs);
  // A node whose operation holds more than attributes could, such as packed weights.
  Wire Op(const Operator& record, std::shared_ptr<const Operation> operation, const Wires& inputs);
  Wires Op(const Operator& record, std::shared_ptr<const Operation> operation, const Wires& inputs, size_t outputs);

  Wire Constant(Tensor tensor);
  Wire Int(int64_t value) { return Constant(Tensor::Scalar(value)); }
  Wire Ints(const Shape& values) { return Constant(Tensor::Vector(values)); }
  // A constant of rank 0, with the type that `like` has or will have.
  Wire Scalar(double value, Wire like);

  // Sets the value that replaces each output of the root. Unread outputs need none. Returns true, for a rule to return.
  bool Replace(Wires outputs);
  bool Replace(Wire output) { return Replace(Wires{output}); }
  // Replaces the root by the same operator at the newest opset. Its bodies, if it has any, go along.
  bool Upgrade(const Wires& inputs, Attributes attributes);
  // Upgrades a root from before `opset`, when the attributes named here became its inputs 1, 2 and so on.
  bool UpgradeAttributesToInputs(int64_t opset, std::initializer_list<std::string_view> names);

  // Says that the new nodes do this one's work too. The patch is then refused if anything outside reads its results.
  void Absorb(Node& inner);
  // Says that the one new node has guards, so the root and the absorbed nodes must be kept as its fallback.
  void KeepFallback() { keeps_fallback_ = true; }

  // For a rule that nearly matched. Returns false, for the rule to return, and keeps the reason for the user.
  bool Decline(std::string reason);
  // Why the rule declined, or Apply refused. Empty if the rule simply did not match.
  const std::string& reason() const { return reason_; }

  // Changes the graph, and returns the place of the first new node or, if there is none, of the node after the root.
  // Returns nullopt if it refuses.
  std::optional<Graph::Place> Apply(Graph& graph);

 private:
  Node& AddNode(std::string_view name, const Wires& inputs, Attributes attributes, size_t outputs);
  void RequireDeclared(std::string_view op) const;
  const Edge* ReadFromOutside() const;
  void HandOver(Graph& graph, Edge& old, Edge& replacement) const;

  Node& root_;
  std::string_view makes_;
  std::list<Node> nodes_;
  std::list<Edge> edges_;
  Wires replacements_;
  std::vector<Node*> absorbed_;
  bool keeps_fallback_ = false;
  std::string reason_;
};

Wire operator+(Wire a, Wire b);
Wire operator-(Wire a, Wire b);
Wire operator*(Wire a, Wire b);
Wire operator/(Wire a, Wire b);
inline Wire operator+(Wire a, double b) { return a + a.patch().Scalar(b, a); }
inline Wire operator-(Wire a, double b) { return a - a.patch().Scalar(b, a); }
inline Wire operator-(double a, Wire b) { return b.patch().Scalar(a, b) - b; }
inline Wire operator*(Wire a, double b) { return a * a.patch().Scalar(b, a); }
inline Wire operator/(Wire a, double b) { return a / a.patch().Scalar(b, a); }

}  // namespace ortolan
