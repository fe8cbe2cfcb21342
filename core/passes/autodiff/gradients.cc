#include "passes/autodiff/gradients.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "passes/autodiff/derivatives.h"

namespace ortolan {
namespace {

// Gradients of gradients can make a small file stand for any number of nodes.
constexpr size_t kMaxAddedNodes = 1'000'000;

// One Gradient node. The reader has extended its inputs: first come the values that it is taken at, then as many
// variables that those stand in for (xs and zs), and last y.
class Expansion {
 public:
  Expansion(Graph& graph, Node& root) : graph_(graph), root_(root), patch_(root, kExpandsGradients.makes) {}

  void Apply() {
    const size_t xs = root_.attributes.Strings("xs").size(), count = xs + root_.attributes.Strings("zs").size();
    Require(root_.InputCount() == 2 * count + 1, "needs an input for each of the {} names in xs and zs", count);
    Require(root_.outputs.size() <= xs, "has {} outputs, but xs names {} values", root_.outputs.size(), xs);
    Require(root_.inputs.back() != nullptr, "the attribute y must name a value");
    for (size_t i = 0; i < count; ++i) {
      const Edge* variable = patch_.In(count + i).edge();
      Require(values_.emplace(variable, patch_.In(i).edge()).second, "xs and zs name {} twice", Quoted{variable->name});
      if (root_.Wants(i)) varying_.insert(variable);
    }

    Edge* y = root_.inputs.back();
    const std::vector<const Node*> backwards = StepsBackFrom(y);
    for (auto node = backwards.rbegin(); node != backwards.rend(); ++node) Replay(**node);
    gradients_[y] = FilledLike(ValueOf(y), 1);
    for (const Node* node : backwards) PassBack(*node);

    Wires outputs;
    for (size_t i = 0; i < xs; ++i) {
      const Wire gradient = gradients_[root_.inputs[count + i]];
      outputs.push_back(gradient ? gradient : FilledLike(patch_.In(i), 0));
    }
    patch_.Replace(std::move(outputs));
    if (!patch_.Apply(graph_)) Fail(ErrorCode::kNotImplemented, "{}", patch_.reason());
  }

 private:
  Wire ValueOf(Edge* edge) {
    const auto found = values_.find(edge);
    return patch_.Use(found == values_.end() ? edge : found->second);
  }

  // The nodes that compute y, as far back as the variables.
  std::vector<const Node*> StepsBackFrom(const Edge* y) const {
    std::unordered_set<const Edge*> needed = {y};
    const auto is_needed = [&](const Edge* edge) { return edge && needed.contains(edge) && !values_.contains(edge); };
    std::vector<const Node*> steps;
    for (auto node = root_.place; node != graph_.nodes.begin();) {
      if (std::ranges::none_of((--node)->outputs, is_needed)) continue;
      steps.push_back(&*node);
      needed.insert(node->inputs.begin(), node->inputs.end());
    }
    return steps;
  }

  // Notes what varies with xs, and repeats the node if the given values are not its own inputs.
  void Replay(const Node& node) {
    if (std::ranges::any_of(node.inputs, [&](const Edge* edge) { return varying_.contains(edge); })) {
      for (const Edge* output : node.outputs) {
        if (output != nullptr && !values_.contains(output)) varying_.insert(output);
      }
    }
    std::vector<Edge*> inputs = node.inputs.vector(), outputs = node.outputs.vector();
    for (Edge*& input : inputs) input = ValueOf(input).edge();
    if (inputs == node.inputs.vector()) return;
    if (!node.bodies.empty()) Fail(ErrorCode::kNotImplemented, "cannot evaluate {} at other values", node.label);
    for (Edge*& output : outputs) {
      if (output == nullptr) continue;
      const Edge* original = std::exchange(output, graph_.AddEdge({}));
      values_.emplace(original, output);
    }
    graph_.InsertCopy(root_.place, node, std::move(inputs), std::move(outputs));
  }

  // Hands the gradient of a node's output on to its inputs.
  void PassBack(const Node& node) {
    const auto is_reached = [&](const Edge* edge) { return varying_.contains(edge) && gradients_[edge]; };
    if (std::ranges::none_of(node.outputs, is_reached)) return;
    const Derivative derivative = FindDerivative(node.op);
    if (derivative == nullptr || node.outputs.size() != 1 || !node.bodies.empty()) {
      Fail(ErrorCode::kNotImplemented, "cannot differentiate {}: there is no rule for the operator {}", node.label,
           Quoted{node.op});
    }
    Backward step = {patch_, node, {}, ValueOf(node.outputs[0]), gradients_[node.outputs[0]]};
    for (Edge* input : node.inputs) step.inputs.push_back(ValueOf(input));
    for (; step.input < node.inputs.size(); ++step.input) {
      if (!varying_.contains(node.inputs[step.input])) continue;
      Wire& sum = gradients_[node.inputs[step.input]];
      if (const Wire part = derivative(step)) sum = sum ? sum + part : part;
    }
  }

  Graph& graph_;
  Node& root_;
  Patch patch_;
  // All three are keyed by the model's own edges, since one given value may stand in for several variables.
  std::unordered_map<const Edge*, Edge*> values_;
  std::unordered_set<const Edge*> varying_;
  std::unordered_map<const Edge*, Wire> gradients_;
};

}  // namespace

void ExpandGradients(Graph& graph, const Context& context) {
  const size_t most_nodes = graph.nodes.size() + kMaxAddedNodes;
  for (auto next = graph.nodes.begin(); next != graph.nodes.end();) {
    Node& node = *next++;
    if (node.op != kGradient) continue;
    context.CheckStop();
    try {
      Expansion(graph, node).Apply();
    } catch (...) {
      RethrowWithContext(node.label);
    }
    Require(graph.nodes.size() <= most_nodes, "its gradients need more nodes than the limit of {}", kMaxAddedNodes);
  }
}

}  // namespace ortolan
