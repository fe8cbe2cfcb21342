#include "onnx/order.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"

namespace ortolan::onnx {
namespace {

void ForEachRead(const NodeProto& node, FunctionRef<void(const std::string&)> visit) {
  for (const std::string& name : node.inputs) {
    if (!name.empty()) visit(name);
  }
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.graph == nullptr) continue;
    for (const std::string& name : attribute.graph->outer_names) visit(name);
  }
}

}  // namespace

void SortNodes(std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].outputs) {
      Require(name.empty() || producers.emplace(name, index).second, "{} is the name of two outputs of nodes",
              Quoted{name});
    }
  }
  // A depth-first search with an explicit stack, since recursion would overflow on a long chain of nodes.
  enum State : uint8_t { kNew, kWaiting, kPlaced };
  std::vector<State> states(nodes.size(), kNew);
  std::vector<size_t> order, stack;
  for (size_t first = 0; first < nodes.size(); ++first) {
    for (stack = {first}; !stack.empty();) {
      const size_t index = stack.back();
      if (states[index] != kNew) {
        if (std::exchange(states[index], kPlaced) == kWaiting) order.push_back(index);
        stack.pop_back();
        continue;
      }
      states[index] = kWaiting;
      ForEachRead(nodes[index], [&](const std::string& name) {
        const auto found = producers.find(name);
        if (found == producers.end()) return;
        if (states[found->second] == kWaiting) {
          Refuse("the graph has a cycle: {} reads {}, which depends on it", Label(nodes[index]), Quoted{name});
        }
        if (states[found->second] == kNew) stack.push_back(found->second);
      });
    }
  }
  if (std::ranges::is_sorted(order)) return;
  std::vector<NodeProto> sorted;
  sorted.reserve(nodes.size());
  for (const size_t index : order) sorted.push_back(std::move(nodes[index]));
  nodes = std::move(sorted);
}

std::vector<std::string> OuterNames(const GraphProto& graph) {
  std::unordered_set<std::string_view> seen;
  for (const Port& input : graph.inputs) seen.insert(input.name);
  for (const NamedTensor& initializer : graph.initializers) seen.insert(initializer.name);
  for (const NodeProto& node : graph.nodes) seen.insert(node.outputs.begin(), node.outputs.end());
  std::vector<std::string> outer;
  const auto note = [&](const std::string& name) {
    if (seen.insert(name).second) outer.push_back(name);
  };
  for (const NodeProto& node : graph.nodes) ForEachRead(node, note);
  for (const Port& output : graph.outputs) note(output.name);
  std::ranges::sort(outer);
  return outer;
}

}  // namespace ortolan::onnx
