#include "ops/ml/node_finder.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {

NodeFinder::NodeFinder(ListReader<int64_t> tree_ids) {
  while (!tree_ids.done()) ++RangeOf(tree_ids.Next()).size;
  uint32_t count = 0;
  for (auto& [tree, range] : trees_) {
    range.begin = range.end = count;
    count += range.size;
  }
  entries_.resize(count);
}

NodeFinder::~NodeFinder() {
  // The forest is about to grow. The map of so many trees is worth a walk through the heap.
  constexpr size_t kManyTrees = 1 << 12;
  if (trees_.size() < kManyTrees) return;
  trees_.clear();
  os::ReturnFreeMemory();
}

// Lists nearly always go tree by tree.
NodeFinder::Range& NodeFinder::RangeOf(int64_t tree) {
  if (last_ == trees_.end()) last_ = trees_.try_emplace(tree).first;
  if (last_->first != tree) last_ = trees_.try_emplace(std::next(last_), tree);
  return last_->second;
}

void NodeFinder::Add(int64_t tree, int64_t id, uint32_t node) {
  Range& range = RangeOf(tree);
  Require(range.end - range.begin < range.size, "the ids of its trees have changed during the load");
  entries_[range.end++] = {id, node};
}

std::vector<uint32_t> NodeFinder::Finish() {
  std::vector<uint32_t> roots;
  for (const auto& [tree, range] : trees_) {
    const auto entries = std::span(entries_).subspan(range.begin, range.size);
    roots.push_back(entries[0].node);
    if (!std::ranges::is_sorted(entries, {}, &Entry::id)) std::ranges::sort(entries, {}, &Entry::id);
    const auto twice = std::ranges::adjacent_find(entries, {}, &Entry::id);
    if (twice != entries.end()) Refuse("tree {} has node {} twice", tree, twice->id);
  }
  return roots;
}

uint32_t NodeFinder::Find(int64_t tree, int64_t id) {
  const Range& range = RangeOf(tree);
  const auto entries = std::span(entries_).subspan(range.begin, range.size);
  // Ids nearly always count up from 0.
  if (id >= 0 && id < range.size && entries[id].id == id) return entries[id].node;
  const auto found = std::ranges::lower_bound(entries, id, {}, &Entry::id);
  Require(found != entries.end() && found->id == id, "tree {} has no node {}", tree, id);
  return found->node;
}

}  // namespace ortolan
