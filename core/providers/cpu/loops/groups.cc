#include "providers/cpu/loops/groups.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "providers/cpu/loops/formula.h"

namespace ortolan {
namespace {

// More would push the loop's tiles out of the first-level cache.
constexpr size_t kMostNodes = 48;

// Whether a value of shape `from` has no axis of size 1 that is repeated in `to`, as far as is known at load.
bool LooksUnrepeated(const Dims& from, const Dims& to) {
  for (size_t back = 1; back <= to.size(); ++back) {
    const bool single = back > from.size() || from[from.size() - back] == 1;
    if (single && to[to.size() - back] != 1) return false;
  }
  return true;
}

// A group of a smaller shape would be computed again for each repeat, so it stays apart. Where the sizes are symbols
// that merely might differ, joining is right if the group's values need not be stored.
bool MayJoin(const Group& group, const Node& reader) {
  const Dims &own = *group.back()->outputs[0]->info.shape, &wanted = *reader.outputs[0]->info.shape;
  if (own == wanted) return true;
  const auto is_inside = [&](const Reader& use) {
    return use.node == &reader || std::ranges::count(group, use.node) > 0;
  };
  return LooksUnrepeated(own, wanted) && std::ranges::all_of(group, [&](const Node* member) {
           return std::ranges::all_of(member->outputs[0]->readers(), is_inside);
         });
}

}  // namespace

std::list<Group> FindGroups(Graph& graph, const Provider& cpu, const OutputSets& output_sets) {
  std::list<Group> groups;
  // A group is open until a node outside it reads one of its values.
  std::unordered_map<const Node*, Group*> open;
  for (Node& node : graph.nodes) {
    Group* own = IsPlainNodeOf(cpu, node) && IsElementwise(node) ? &groups.emplace_back() : nullptr;
    for (const Edge* input : node.inputs) {
      const auto found = input != nullptr ? open.find(input->producer()) : open.end();
      if (found == open.end()) continue;
      Group& earlier = *found->second;
      for (const Node* member : earlier) open.erase(member);
      if (own == nullptr || own->size() + earlier.size() >= kMostNodes || !MayJoin(earlier, node)) continue;
      if (!output_sets.MayJoin(earlier, node)) continue;
      own->insert(own->end(), earlier.begin(), earlier.end());
      earlier = {};
    }
    if (own == nullptr) continue;
    own->push_back(&node);
    for (const Node* member : *own) open[member] = own;
  }
  groups.remove_if([](const Group& group) { return group.empty(); });
  return groups;
}

}  // namespace ortolan
