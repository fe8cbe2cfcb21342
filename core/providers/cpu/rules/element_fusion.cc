#include "providers/cpu/rules/element_fusion.h"

#include <algorithm>
#include <unordered_map>

#include "ops/math/scalar_step.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/element_loop.h"

namespace ortolan {
namespace {

constexpr Operator kLoopRecord = {
    "cpu:ElementLoop", {.inputs = {1, Arity::kAny}, .outputs = {1, Arity::kAny}, .strided = Traits::kAllInputs}};

// More would push the loop's tiles out of the first-level cache.
constexpr size_t kMostNodes = 48;
static_assert(4 * kMostNodes <= 256, "a node adds up to four values to an Expression");

// The scalar operation of a node that a loop can take in.
std::optional<ScalarStep> StepOf(const Node& node) {
  const auto fits = [](const Edge* edge) {
    return edge == nullptr || edge->info.type == DataType::kFloat32 || edge->info.type == DataType::kBool;
  };
  if (node.provider == nullptr || node.provider->name() != CpuProvider::kName || node.record->traits.dynamic ||
      node.fallback != nullptr || node.outputs.size() != 1 || !node.outputs[0]->info.shape ||
      !std::ranges::all_of(node.inputs, fits) || !fits(node.outputs[0])) {
    return std::nullopt;
  }
  return ScalarStepOf(node);
}

// The numbers of the operands that a step reads.
std::span<uint32_t> OperandsOf(ScalarStep& step) {
  return std::span(step.operands).first(OperandCount(step.function.op));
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
  std::vector<Edge*> inputs, outputs;
  std::vector<ScalarStep> steps;
  for (const Node* member : members) {
    steps.push_back(*StepOf(*member));
    for (const size_t operand : OperandsOf(steps.back())) {
      Edge* edge = member->In(operand);
      if (std::ranges::count(members, edge->producer()) == 0 && std::ranges::count(inputs, edge) == 0) {
        inputs.push_back(edge);
      }
    }
  }
  std::vector<Edge*> values = inputs;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (uint32_t& operand : OperandsOf(steps[step])) {
      operand = static_cast<uint32_t>(std::ranges::find(values, members[step]->In(operand)) - values.begin());
    }
    values.push_back(members[step]->outputs[0]);
  }
  const auto is_member = [&](const Reader& reader) { return std::ranges::count(members, reader.node) > 0; };
  std::vector<size_t> results;
  std::vector<DataType> types;
  for (size_t step = 0; step < steps.size(); ++step) {
    Edge* result = members[step]->outputs[0];
    if (std::ranges::all_of(result->readers(), is_member)) continue;
    outputs.push_back(result);
    results.push_back(inputs.size() + step);
    types.push_back(result->info.type);
  }
  const Node& last = *members.back();
  graph.Insert(last.place,
               {.op = std::string(kLoopRecord.name),
                .label = last.label,
                .inputs = inputs,
                .outputs = outputs,
                .record = &kLoopRecord,
                .operation = Share(new OperationOf<ElementLoop>({inputs.size(), std::move(steps), results, types})),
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
