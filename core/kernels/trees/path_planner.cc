#include "kernels/trees/path_planner.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

using Pair = std::array<uint32_t, 2>;

constexpr uint32_t kNoTarget = UINT32_MAX, kManyTargets = UINT32_MAX - 1;

uint32_t CommonTarget(uint32_t a, uint32_t b) {
  return a == kNoTarget || a == b ? b : b == kNoTarget ? a : kManyTargets;
}

}  // namespace

PathPlanner::PathPlanner(Trees trees) : trees_(std::move(trees)), votes_(std::exchange(trees_.votes, {})) {
  Require(std::max({trees_.nodes(), trees_.roots.size(), votes_.size()}) <= Trees::kMaxNodes,
          "it has more than {} nodes", Trees::kMaxNodes);
  MeasureTrees();
  if (holds_weights()) {
    weights_ = {trees_.leaves, 0.0};
    for (size_t i = 0; i < votes_.size(); ++i) weights_[votes_[i].leaf] = votes_[i].weight;
    votes_ = {};
  } else {
    GroupVotesByLeaf();
  }
}

void PathPlanner::MeasureTrees() {
  heights_ = {trees_.splits.size(), 0};
  GrowingArray<uint32_t> targets(trees_.nodes(), kNoTarget);
  for (size_t i = 0; i < votes_.size(); ++i) {
    uint32_t& target = targets[votes_[i].leaf];
    target = target == kNoTarget ? votes_[i].target : kManyTargets;
  }
  layout_.holds_weights = trees_.aggregate == Trees::Aggregate::kSum || trees_.aggregate == Trees::Aggregate::kAverage;
  for (uint32_t tree = 0; tree < trees_.roots.size(); ++tree) {
    const uint32_t root = trees_.roots[tree];
    MeasureTree(root, targets);
    if (targets[root] == kManyTargets) layout_.holds_weights = 0;
    records_.Append({SlotOfRoot(tree), HeightOf(root), targets[root] == kNoTarget ? 0 : targets[root]});
    layout_.steps += HeightOf(root) + 1;
  }
}

// Fills in each split's height, and the target that all leaves under it vote for.
void PathPlanner::MeasureTree(uint32_t root, GrowingArray<uint32_t>& targets) {
  constexpr uint32_t kOnPath = UINT32_MAX;
  std::vector<uint32_t> path;
  const auto enter = [&](uint32_t node) {
    if (trees_.IsLeaf(node) || HeightOf(node) != 0) return false;
    heights_[node - trees_.leaves] = kOnPath;
    path.push_back(node);
    return true;
  };
  enter(root);
  while (!path.empty()) {
    const uint32_t node = path.back();
    const Split& split = trees_.SplitAt(node);
    if (enter(split.below) || enter(split.above)) continue;
    const uint32_t height = std::max(HeightOf(split.below), HeightOf(split.above));
    Require(height != kOnPath, "its nodes form a cycle, so they are not trees");
    heights_[node - trees_.leaves] = height + 1;
    targets[node] = CommonTarget(targets[split.below], targets[split.above]);
    path.pop_back();
  }
}

// A stable counting sort. The votes can be most of a forest, so it works in place: each first takes the index that it
// belongs at, instead of its leaf.
void PathPlanner::GroupVotesByLeaf() {
  vote_starts_ = {trees_.leaves + size_t{1}, 0};
  for (size_t i = 0; i < votes_.size(); ++i) ++vote_starts_[votes_[i].leaf];
  for (size_t leaf = 1; leaf < vote_starts_.size(); ++leaf) vote_starts_[leaf] += vote_starts_[leaf - 1];
  for (size_t i = votes_.size(); i-- > 0;) votes_[i].leaf = --vote_starts_[votes_[i].leaf];
  for (size_t i = 0; i < votes_.size(); ++i) {
    while (votes_[i].leaf != i) std::swap(votes_[i], votes_[votes_[i].leaf]);
  }
}

void PathPlanner::ForEachPair(const auto& visit) const {
  const std::vector<uint32_t>& roots = trees_.roots;
  for (size_t i = 0; i < roots.size(); i += 2) visit(Pair{roots[i], roots[std::min(i + 1, roots.size() - 1)]});
  for (size_t i = 0; i < trees_.splits.size(); ++i) visit(Pair{trees_.splits[i].below, trees_.splits[i].above});
}

GrowingArray<uint32_t> PathPlanner::MakeNarrowWords() {
  std::unordered_map<uint32_t, uint32_t> key_places;
  const auto key_place = [&](const Split& split) {
    const auto [found, is_new] =
        key_places.try_emplace(split.feature * 2 + split.missing_above, (columns_.size() + 1) * Paths::kInterleaved);
    if (is_new) columns_.Append({split.feature, split.missing_above});
    layout_.features = std::max(layout_.features, int64_t{split.feature} + 1);
    return found->second;
  };
  GrowingArray<uint32_t> narrow;
  ForEachPair([&](Pair nodes) {
    std::array<uint32_t, Paths::kWordsOfSiblings> words;
    for (size_t i = 0; i < nodes.size(); ++i) {
      const bool goes_on = HeightOf(nodes[i]) > 0;
      words[i] = ThresholdWord<float>(nodes[i]);
      words[i + Paths::kKeyWord] = goes_on ? key_place(trees_.SplitAt(nodes[i])) : 0;
      words[i + Paths::kChildWord] = goes_on ? SlotOfChildren(nodes[i]) : narrow.size() + i;
    }
    narrow.Append(words);
  });
  heights_ = {};
  return narrow;
}

// Only the thresholds need the trees. The other wide words equal the narrow ones, and take the memory of the trees.
GrowingArray<uint64_t> PathPlanner::MakeWideWords(const GrowingArray<uint32_t>& narrow) {
  using Thresholds = std::array<uint64_t, 2>;
  GrowingArray<Thresholds> thresholds;
  ForEachPair([&](Pair nodes) {
    thresholds.Append(Thresholds{ThresholdWord<double>(nodes[0]), ThresholdWord<double>(nodes[1])});
  });
  trees_ = {};
  weights_ = {};
  GrowingArray<uint64_t> wide;
  std::move(thresholds).TakeBytes().Drain([&](std::span<const std::byte> block) {
    for (size_t at = 0; at < block.size(); at += sizeof(Thresholds)) {
      std::array<uint64_t, Paths::kWordsOfSiblings> words;
      std::memcpy(words.data(), &block[at], sizeof(Thresholds));
      for (size_t i = Paths::kKeyWord; i < words.size(); ++i) words[i] = narrow[wide.size() + i];
      wide.Append(words);
    }
  });
  return wide;
}

Paths::Layout PathPlanner::Finish(Sections& sections) && {
  GrowingArray<uint32_t> narrow = MakeNarrowWords();
  // The map of the columns has been freed. With so many, that is worth a walk through the heap.
  constexpr size_t kManyColumns = 1 << 12;
  if (columns_.size() >= kManyColumns) os::ReturnFreeMemory();
  layout_.wide_words = sections.Add(MakeWideWords(narrow));
  layout_.narrow_words = sections.Add(std::move(narrow));
  layout_.columns = sections.Add(std::move(columns_));
  layout_.vote_starts = sections.Add(std::move(vote_starts_));
  layout_.votes = sections.Add(std::move(votes_));
  layout_.trees = sections.Add(std::move(records_));
  return layout_;
}

}  // namespace ortolan
