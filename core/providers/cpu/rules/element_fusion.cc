#include "providers/cpu/rules/element_fusion.h"

#include <algorithm>
#include <unordered_map>

#include "ops/math/activation.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/element_loop.h"

namespace ortolan {
namespace {

constexpr Operator kLoopRecord = {
    "cpu:ElementLoop", {.inputs = {1, Arity::kAny}, .outputs = {1, Arity::kAny}, .strided = Traits::kAllInputs}};

// More would push the loop's tiles out of the first-level cache.
constexpr size_t kMostNodes = 48;

// A node as a step, whose operands still count the node's own inputs.
std::optional<ElementLoop::Step> StepOf(const Node& node) {
  struct Entry {
    std::string_view op;
    std::variant<Arithmetic, Logic> function;
    std::array<size_t, 3> operands = {0, 1, 1};
  };
  static constexpr Entry kEntries[] = {
      {"Add", Arithmetic::kAdd},
      {"Sub", Arithmetic::kSubtract},
      {"Mul", Arithmetic::kMultiply},
      {"Div", Arithmetic::kDivide},
      {"Max", Arithmetic::kMax},
      {"Min", Arithmetic::kMin},
      {"And", Arithmetic::kMin},
      {"Or", Arithmetic::kMax},
      {"Not", Logic::kNot, {0, 0, 0}},
      {"Equal", Logic::kEqual},
      {"Less", Logic::kLess},
      {"LessOrEqual", Logic::kLessOrEqual},
      {"Greater", Logic::kLess, {1, 0, 0}},
      {"GreaterOrEqual", Logic::kLessOrEqual, {1, 0, 0}},
      {"Where", Logic::kSelect, {0, 1, 2}},
  };
  const auto fits = [](const Edge* edge) {
    return edge == nullptr || edge->info.type == DataType::kFloat32 || edge->info.type == DataType::kBool;
  };
  if (node.provider == nullptr || node.provider->name() != CpuProvider::kName || node.record->traits.dynamic ||
      node.fallback != nullptr || node.outputs.size() != 1 || !node.outputs[0]->info.shape ||
      !std::ranges::all_of(node.inputs, fits) || !fits(node.outputs[0])) {
    return std::nullopt;
  }
  if (const auto* entry = std::ranges::find(kEntries, node.op, &Entry::op); entry != std::end(kEntries)) {
    return std::visit([&](auto function) { return ElementLoop::Step{function, entry->operands}; }, entry->function);
  }
  if (const std::optional<Activation> activation = ActivationOf(node)) return {{*activation, {}}};
  if (const auto* unary = node.As<Unary>()) return {{*unary, {}}};
  if (node.op == "Cast" && node.In(0)->info.type == DataType::kBool) return {{Activation(), {}}};
  if (node.op == "Pow" && node.In(1)->constant && node.In(1)->constant.rank() == 0) {
    const double exponent = ToDouble(node.In(1)->constant);
    if (exponent == 2) return {{Arithmetic::kMultiply, {}}};
    if (exponent == 0.5) return {{Activation{Activation::kSqrt}, {}}};
  }
  return std::nullopt;
}

// Nodes in an order that can run. A group is open until an outsider reads one of its values, and so it can always move
// to the place of its last node.
struct Group {
  std::vector<Node*> nodes;
  bool open = true;
};

std::list<Group> FindGroups(Graph& graph) {
  std::list<Group> groups;
  std::unordered_map<const Node*, Group*> group_of;
  for (Node& node : graph.nodes) {
    Group* own = StepOf(node) ? &groups.emplace_back() : nullptr;
    for (const Edge* input : node.inputs) {
      const auto found = input != nullptr ? group_of.find(input->producer()) : group_of.end();
      if (found == group_of.end() || found->second == own) continue;
      Group& earlier = *found->second;
      if (own != nullptr && earlier.open && input->info.shape == node.outputs[0]->info.shape &&
          own->nodes.size() + earlier.nodes.size() < kMostNodes) {
        for (Node* member : std::exchange(earlier.nodes, {})) {
          own->nodes.push_back(member);
          group_of[member] = own;
        }
      }
      earlier.open = false;
    }
    if (own == nullptr) continue;
    own->nodes.push_back(&node);
    group_of[&node] = own;
  }
  return groups;
}

void ReplaceByLoop(Graph& graph, const std::vector<Node*>& members) {
  std::vector<Edge*> inputs, results;
  std::vector<ElementLoop::Step> steps;
  for (const Node* member : members) {
    steps.push_back(*StepOf(*member));
    for (const size_t operand : steps.back().operands) {
      Edge* edge = member->In(operand);
      if (std::ranges::count(members, edge->producer()) == 0 && std::ranges::count(inputs, edge) == 0) {
        inputs.push_back(edge);
      }
    }
  }
  std::vector<Edge*> values = inputs;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (size_t& operand : steps[step].operands) {
      operand = std::ranges::find(values, members[step]->In(operand)) - values.begin();
    }
    values.push_back(members[step]->outputs[0]);
  }
  const auto is_member = [&](const Reader& reader) { return std::ranges::count(members, reader.node) > 0; };
  std::vector<ElementLoop::Output> outputs;
  for (size_t step = 0; step < steps.size(); ++step) {
    Edge* result = members[step]->outputs[0];
    if (std::ranges::all_of(result->readers(), is_member)) continue;
    results.push_back(result);
    outputs.push_back({step, result->info.type});
  }
  const Node& last = *members.back();
  graph.Insert(last.place,
               {.op = std::string(kLoopRecord.name),
                .label = last.label,
                .inputs = inputs,
                .outputs = results,
                .record = &kLoopRecord,
                .operation = Share(new OperationOf<ElementLoop>({inputs.size(), std::move(steps), std::move(outputs)})),
                .provider = last.provider});
  for (Node* member : members) graph.Erase(*member);
}

}  // namespace

void FuseElements(Graph& graph) {
  for (const Group& group : FindGroups(graph)) {
    if (group.nodes.size() > 1) ReplaceByLoop(graph, group.nodes);
  }
}

}  // namespace ortolan
