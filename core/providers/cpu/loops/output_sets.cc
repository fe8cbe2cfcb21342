#include "providers/cpu/loops/output_sets.h"

#include <algorithm>

#include "providers/cpu/loops/formula.h"

namespace ortolan {

OutputSets::OutputSets(const Graph& graph) {
  if (graph.outputs().size() < 2) return;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    uint64_t& needed_by = masks_[&*node].needed_by;
    for (const Edge* edge : node->outputs) {
      if (edge == nullptr) continue;
      for (const auto& [reader, index] : edge->readers())
        needed_by |= reader != nullptr ? masks_.at(reader).needed_by : uint64_t{1} << index % 64;
    }
  }
  for (const Node& node : graph.nodes) {
    for (const Edge* edge : node.inputs) {
      const Node* source = edge != nullptr ? edge->producer() : nullptr;
      if (source == nullptr) continue;
      const Masks& masks = masks_.at(source);
      const bool cheap = node.provider != nullptr && IsPlainNodeOf(*node.provider, *source) && IsElementwise(*source);
      masks_.at(&node).operands_needed_by &= cheap ? masks.operands_needed_by : masks.needed_by;
    }
  }
}

bool OutputSets::MayJoin(std::span<Node* const> nodes, const Node& reader) const {
  return masks_.empty() || std::ranges::all_of(nodes, [&](const Node* node) {
           return (masks_.at(node).needed_by & ~masks_.at(&reader).operands_needed_by) == 0;
         });
}

}  // namespace ortolan
