#include "graph/patch.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "graph/fallback.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

Tensor AsTensor(const Attribute& attribute) {
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute.data)) return Tensor::Vector(*integers);
  if (const auto* floats = std::get_if<std::vector<float>>(&attribute.data)) return Tensor::Vector(*floats);
  if (const auto* integer = std::get_if<int64_t>(&attribute.data)) return Tensor::Scalar(*integer);
  if (const auto* number = std::get_if<float>(&attribute.data)) return Tensor::Scalar(*number);
  Refuse("the attribute {} must hold numbers", Quoted{attribute.name});
}

// Drops the nodes that none of `results` depends on.
void Prune(std::list<Node>& nodes, std::unordered_set<const Edge*> results) {
  for (auto node = nodes.end(); node != nodes.begin();) {
    --node;
    if (std::ranges::any_of(node->outputs, [&](const Edge* edge) { return results.contains(edge); })) {
      results.insert(node->inputs.begin(), node->inputs.end());
    } else {
      node = nodes.erase(node);
    }
  }
}

}  // namespace

const ValueInfo& Wire::info() const {
  Require(edge_ != nullptr, "an input is missing");
  return edge_->info;
}

std::optional<int64_t> Wire::rank() const {
  const std::optional<Dims>& shape = info().shape;
  return shape ? std::optional<int64_t>(shape->size()) : std::nullopt;
}

Wire Patch::In(size_t input) {
  Require(root_.In(input) != nullptr, "input {} is missing", input);
  return Optional(input);
}

Wires Patch::Inputs() {
  Wires inputs;
  for (size_t input = 0; input < InputCount(); ++input) inputs.push_back(Optional(input));
  return inputs;
}

Node& Patch::AddNode(std::string_view name, const Wires& inputs, Attributes attributes, size_t outputs) {
  std::vector<Edge*> from, to;
  for (const Wire& input : inputs) from.push_back(input.edge());
  while (!from.empty() && from.back() == nullptr) from.pop_back();
  while (to.size() < outputs) to.push_back(&edges_.emplace_back());
  return nodes_.emplace_back(Node{.op = std::string(name),
                                  .label = root_.label,
                                  .attributes = std::move(attributes),
                                  .inputs = std::move(from),
                                  .outputs = std::move(to),
                                  .provider = root_.provider});
}

Wire Patch::Op(std::string_view name, const Wires& inputs, Attributes attributes) {
  return Use(AddNode(name, inputs, std::move(attributes), 1).outputs.front());
}

Wires Patch::Op(std::string_view name, const Wires& inputs, Attributes attributes, size_t outputs) {
  Wires results;
  for (Edge* edge : AddNode(name, inputs, std::move(attributes), outputs).outputs) results.push_back(Use(edge));
  return results;
}

Wire Patch::Op(const Operator& record, std::shared_ptr<const Operation> operation, const Wires& inputs) {
  return Op(record, std::move(operation), inputs, 1).front();
}

Wires Patch::Op(const Operator& record, std::shared_ptr<const Operation> operation, const Wires& inputs,
                size_t outputs) {
  Wires results = Op(record.name, inputs, {}, outputs);
  nodes_.back().record = &record;
  nodes_.back().operation = std::move(operation);
  return results;
}

Wire Patch::Constant(Tensor tensor) {
  if (!tensor.dense()) Fail(ErrorCode::kFail, "internal error: the constant {} is not dense", tensor);
  edges_.emplace_back().SetConstant(std::move(tensor));
  return Use(&edges_.back());
}

Wire Patch::Scalar(double value, Wire like) {
  RequireDeclared("CastLike");  // Whether it is needed depends on the model.
  const bool known = like.type() != DataType::kUnknown;
  const Wire scalar = Constant(known ? ScalarOfType(like.type(), value) : Tensor::Scalar(value));
  if (!known || IsHalfFloat(like.type())) scalar.edge()->unrounded = static_cast<float>(value);
  return known ? scalar : Op("CastLike", {scalar, like});
}

bool Patch::Replace(Wires outputs) {
  replacements_ = std::move(outputs);
  return true;
}

bool Patch::Upgrade(const Wires& inputs, Attributes attributes) {
  Wires all = inputs;
  for (size_t capture = InputCount(); capture < root_.inputs.size(); ++capture)
    all.push_back(Use(root_.inputs[capture]));
  Replace(Op(root_.op, all, std::move(attributes), OutputCount()));
  nodes_.back().bodies = root_.bodies;
  nodes_.back().captures = root_.captures;
  return true;
}

bool Patch::UpgradeAttributesToInputs(int64_t opset, std::initializer_list<std::string_view> names) {
  if (root_.opset >= opset) return false;
  Wires inputs = {In(0)};
  Attributes rest = attributes();
  for (const std::string_view name : names) {
    const Attribute* attribute = attributes().Find(name);
    inputs.push_back(attribute != nullptr ? Constant(AsTensor(*attribute)) : Optional(inputs.size()));
    rest.Remove(name);
  }
  return Upgrade(inputs, std::move(rest));
}

void Patch::Absorb(Node& inner) {
  if (&inner != &root_ && std::ranges::find(absorbed_, &inner) == absorbed_.end()) absorbed_.push_back(&inner);
  keeps_fallback_ |= inner.fallback != nullptr;
}

bool Patch::Decline(std::string reason) {
  reason_ = std::move(reason);
  return false;
}

void Patch::RequireDeclared(std::string_view op) const {
  if (!VerifiesGraphs() || op == root_.op || IsListed(op, makes_) ||
      std::ranges::any_of(absorbed_, [&](const Node* inner) { return inner->op == op; })) {
    return;
  }
  Fail(ErrorCode::kFail, "internal error: a rewrite of {} makes {}, but declares only {}", root_.op, op,
       Quoted{makes_});
}

const Edge* Patch::ReadFromOutside() const {
  const auto is_inside = [&](const Reader& reader) {
    return reader.node == &root_ || std::ranges::find(absorbed_, reader.node) != absorbed_.end();
  };
  for (const Node* inner : absorbed_) {
    for (const Edge* edge : inner->outputs) {
      if (edge == nullptr) continue;
      const auto reads_it = [&](const Node& node) { return std::ranges::count(node.inputs, edge) > 0; };
      if (!std::ranges::all_of(edge->readers(), is_inside) || std::ranges::any_of(nodes_, reads_it)) return edge;
    }
  }
  return nullptr;
}

// Where it can, the new node takes over the root's edge. Otherwise a rule that absorbs a long chain, one node at a
// time, would move all readers of the result at each step.
void Patch::HandOver(Graph& graph, Edge& old, Edge& replacement) const {
  if (OutputCount() > 1 || replacement.producer() == nullptr || !replacement.readers().empty())
    return graph.Forward(old, replacement);
  Graph::SwapProducers(old, replacement);
  old.inner_cast = replacement.inner_cast;
}

std::optional<Graph::Place> Patch::Apply(Graph& graph) {
  for (const Node& node : nodes_) {
    if (node.record == nullptr) RequireDeclared(node.op);
  }
  if (const Edge* shared = ReadFromOutside()) {
    reason_ = Format("the result of {} is also read elsewhere", shared->producer()->label);
    return std::nullopt;
  }
  std::unordered_set<const Edge*> results;
  for (size_t output = 0; output < OutputCount(); ++output) {
    if (!Wants(output)) continue;
    Require(output < replacements_.size() && replacements_[output], "has no output {}", output);
    results.insert(replacements_[output].edge());
  }
  Prune(nodes_, std::move(results));
  for (const Node& node : nodes_) {
    const std::string_view cause = WhyLeftOut(node.op);
    if (cause.empty()) continue;
    reason_ = Format("needs the operator {}, which {} left out of this build", Quoted{node.op}, cause);
    return std::nullopt;
  }

  for (Node& node : nodes_) graph.Insert(root_.place, std::move(node));
  if (keeps_fallback_ || (root_.fallback != nullptr && !absorbed_.empty()))
    AttachFallback(graph, *std::prev(root_.place), root_, absorbed_);
  const auto first = nodes_.empty() ? std::next(root_.place) : std::prev(root_.place, std::ssize(nodes_));
  for (size_t output = 0; output < OutputCount(); ++output) {
    if (Wants(output)) HandOver(graph, *root_.outputs[output], *replacements_[output].edge());
  }
  edges_.remove_if([](const Edge& edge) { return edge.readers().empty() && edge.producer() == nullptr; });
  graph.AdoptEdges(edges_);
  graph.RemoveIfUnread(root_);
  return first;
}

Wire operator+(Wire a, Wire b) { return a.patch().Op("Add", {a, b}); }
Wire operator-(Wire a, Wire b) { return a.patch().Op("Sub", {a, b}); }
Wire operator*(Wire a, Wire b) { return a.patch().Op("Mul", {a, b}); }
Wire operator/(Wire a, Wire b) { return a.patch().Op("Div", {a, b}); }

}  // namespace ortolan
