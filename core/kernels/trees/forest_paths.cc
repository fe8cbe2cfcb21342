#include "kernels/trees/forest_paths.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

constexpr uint32_t kNoTarget = UINT32_MAX, kManyTargets = UINT32_MAX - 1;

uint32_t CommonTarget(uint32_t a, uint32_t b) {
  return a == kNoTarget || a == b ? b : b == kNoTarget ? a : kManyTargets;
}

// Fills in each node's height, and returns the target that all leaves under it vote for.
std::vector<uint32_t> MeasureNodes(const Trees& trees, std::span<PathPlan::Place> places) {
  enum Progress : uint8_t { kUnseen, kOpen, kDone };
  std::vector<Progress> progress(trees.nodes.size(), kUnseen);
  std::vector<uint32_t> targets(trees.nodes.size(), kNoTarget);
  std::vector<uint32_t> pending = trees.roots;
  while (!pending.empty()) {
    const uint32_t index = pending.back();
    const TreeNode& node = trees.nodes[index];
    if (progress[index] == kUnseen && !node.leaf) {
      progress[index] = kOpen;
      for (const uint32_t child : {node.above, node.below}) {
        Require(progress[child] != kOpen, "its nodes form a cycle, so they are not trees");
        pending.push_back(child);
      }
      continue;
    }
    if (!node.leaf) {
      places[index].height = 1 + std::max(places[node.below].height, places[node.above].height);
      targets[index] = CommonTarget(targets[node.below], targets[node.above]);
    } else if (node.above > node.below) {
      targets[index] =
          node.above == node.below + 1 ? static_cast<uint32_t>(trees.votes[node.below].target) : kManyTargets;
    }
    progress[index] = kDone;
    pending.pop_back();
  }
  return targets;
}

}  // namespace

// Gives each node its slot, and makes the words.
void PathPlanner::LayOutNodes(const Trees& trees, PathPlan& plan) {
  constexpr int kKeyWord = Paths::kKeyWord, kChildWord = Paths::kChildWord, kWordsOfSiblings = Paths::kWordsOfSiblings;
  // The children of a split stand together, so a shared child has a slot beside each of its siblings.
  std::vector<uint32_t> children(trees.nodes.size());
  auto size = static_cast<uint32_t>((trees.roots.size() + 1) / 2 * kWordsOfSiblings);
  for (size_t index = 0; index < children.size(); ++index) {
    if (plan.places[index].height > 0) children[index] = std::exchange(size, size + kWordsOfSiblings);
  }
  std::vector<uint32_t> narrow(size), vote_ranges;
  std::vector<uint64_t> wide(size / kWordsOfSiblings * 2);

  const auto key_place = [&](const TreeNode& split) {
    const auto [found, is_new] = key_places_.try_emplace(uint64_t{split.feature} * 2 + split.missing_above,
                                                         (columns_.size() + 1) * Paths::kInterleaved);
    if (is_new) columns_.Append(Paths::Column{split.feature, split.missing_above});
    layout_.features = std::max(layout_.features, int64_t{split.feature} + 1);
    return found->second;
  };
  const auto put = [&](uint32_t index, uint32_t word) {
    const TreeNode& node = trees.nodes[index];
    plan.places[index].slot = plan.first_slot + word;
    uint64_t& wide_threshold = wide[word / kWordsOfSiblings * 2 + word % 2];
    narrow[word + kChildWord] = plan.first_slot + (node.leaf ? word : children[index]);
    if (!node.leaf) {
      narrow[word + kKeyWord] = key_place(node);
      narrow[word] = ThresholdKey<float>(node);
      wide_threshold = ThresholdKey<double>(node);
    } else if (!plan.holds_weights) {
      wide_threshold = narrow[word] = (vote_ranges_.size() + vote_ranges.size()) / 2;
      vote_ranges.push_back(votes_.size() + node.below);
      vote_ranges.push_back(votes_.size() + node.above);
    } else if (node.above > node.below) {
      narrow[word] = std::bit_cast<uint32_t>(static_cast<float>(trees.votes[node.below].weight));
      wide_threshold = std::bit_cast<uint64_t>(trees.votes[node.below].weight);
    }
  };
  for (uint32_t tree = 0; tree < trees.roots.size(); ++tree) {
    put(trees.roots[tree], tree / 2 * kWordsOfSiblings + tree % 2);
  }
  for (size_t index = 0; index < children.size(); ++index) {
    if (plan.places[index].height == 0) continue;
    put(trees.nodes[index].below, children[index]);
    put(trees.nodes[index].above, children[index] + 1);
  }
  narrow_words_.Append(narrow);
  wide_thresholds_.Append(wide);
  vote_ranges_.Append(vote_ranges);
  if (!plan.holds_weights) votes_.Append(trees.votes);
  plan.narrow_words = std::move(narrow);
}

std::optional<PathPlan> PathPlanner::Add(const Trees& trees) {
  nodes_ += trees.nodes.size();
  Require(
      std::max({nodes_, trees_.size() + trees.roots.size(), votes_.size() + trees.votes.size()}) <= Trees::kMaxNodes,
      "it has more than {} nodes", Trees::kMaxNodes);
  PathPlan plan = {.places = std::vector<PathPlan::Place>(trees.nodes.size()),
                   .first_slot = static_cast<uint32_t>(narrow_words_.size())};
  const std::vector<uint32_t> targets = MeasureNodes(trees, plan.places);
  const bool adds = trees.aggregate == Trees::Aggregate::kSum || trees.aggregate == Trees::Aggregate::kAverage;
  const auto has_one_target = [&](uint32_t root) { return targets[root] != kManyTargets; };
  const bool may_hold_weights = adds && std::ranges::all_of(trees.roots, has_one_target);
  if (trees_.size() == 0 && !may_hold_weights) layout_.holds_weights = 0;
  plan.holds_weights = layout_.holds_weights != 0;
  if (plan.holds_weights && !may_hold_weights) return std::nullopt;
  LayOutNodes(trees, plan);
  for (const uint32_t root : trees.roots) {
    const PathPlan::Place& place = plan.places[root];
    trees_.Append(Paths::Tree{place.slot, place.height, targets[root] == kNoTarget ? 0 : targets[root]});
    layout_.steps += place.height + 1;
  }
  return plan;
}

GrowingArray<uint64_t> PathPlanner::MakeWideWords() {
  // They grow into what reading the trees has freed. For so many nodes, that is worth a walk through the heap.
  constexpr size_t kManyNodes = 1 << 16;
  key_places_ = decltype(key_places_)();
  if (nodes_ >= kManyNodes) os::ReturnFreeMemory();
  GrowingArray<uint64_t> wide;
  std::move(wide_thresholds_.bytes).Drain([&](std::span<const std::byte> block) {
    constexpr size_t kPairBytes = 2 * sizeof(uint64_t);
    for (size_t at = 0; at < block.size(); at += kPairBytes) {
      uint64_t words[Paths::kWordsOfSiblings];
      std::memcpy(words, &block[at], kPairBytes);
      for (int i = 2; i < Paths::kWordsOfSiblings; ++i) words[i] = narrow_words_[wide.size() + i];
      wide.Append(words);
    }
  });
  return wide;
}

Paths::Layout PathPlanner::Finish(Sections& sections) && {
  layout_.wide_words = sections.Add(MakeWideWords());
  layout_.narrow_words = sections.Add(std::move(narrow_words_));
  layout_.columns = sections.Add(std::move(columns_));
  layout_.vote_ranges = sections.Add(std::move(vote_ranges_));
  layout_.votes = sections.Add(std::move(votes_));
  layout_.trees = sections.Add(std::move(trees_));
  return layout_;
}

template <class Real>
void Paths::MakeKeys(const Real* x, int64_t rows, int64_t row_size, OrderKey<Real>* groups) const {
  using Key = OrderKey<Real>;
  for (int64_t first = 0; first < rows; first += kInterleaved) {
    const Real* lanes[kInterleaved];
    for (int i = 0; i < kInterleaved; ++i) lanes[i] = x + std::min(first + i, rows - 1) * row_size;
    groups = std::fill_n(groups, kInterleaved, 0);
    for (const Column column : layout_.columns.In(data_)) {
      const Key missing = column.missing_above != 0 ? ~Key{0} : 0;
      Real values[kInterleaved];
#pragma GCC unroll 8
      for (int i = 0; i < kInterleaved; ++i) values[i] = lanes[i][column.feature];
      for (int i = 0; i < kInterleaved; ++i) {
        const Key present = -static_cast<Key>(values[i] == values[i]);
        groups[i] = (KeyOf(values[i]) & present) | (missing & ~present);
      }
      groups += kInterleaved;
    }
  }
}

template void Paths::MakeKeys(const float*, int64_t, int64_t, uint32_t*) const;
template void Paths::MakeKeys(const double*, int64_t, int64_t, uint64_t*) const;

}  // namespace ortolan
