#include "kernels/trees/forest_paths.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace ortolan {
namespace {

constexpr uint32_t kNoTarget = UINT32_MAX, kManyTargets = UINT32_MAX - 1;

uint32_t CommonTarget(uint32_t a, uint32_t b) {
  return a == kNoTarget || a == b ? b : b == kNoTarget ? a : kManyTargets;
}

// Fills in each node's height, and returns the target that all leaves under it vote for.
std::vector<uint32_t> MeasureNodes(const Trees& trees, std::span<Paths::Place> places) {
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
      targets[index] = node.above == node.below + 1 ? trees.votes[node.below].target : kManyTargets;
    }
    progress[index] = kDone;
    pending.pop_back();
  }
  return targets;
}

}  // namespace

Paths::Paths(const Trees& trees) : places_(trees.nodes.size()) {
  Require(std::max({trees.nodes.size(), trees.roots.size(), trees.votes.size()}) <= Trees::kMaxNodes,
          "it has more than {} nodes", Trees::kMaxNodes);
  const std::vector<uint32_t> targets = MeasureNodes(trees, places_);
  holds_weights_ = trees.aggregate == Trees::Aggregate::kSum || trees.aggregate == Trees::Aggregate::kAverage;
  for (const uint32_t root : trees.roots) holds_weights_ &= targets[root] != kManyTargets;
  LayOut(trees);
  for (const uint32_t root : trees.roots) {
    trees_.push_back({places_[root].slot, places_[root].height, targets[root] == kNoTarget ? 0 : targets[root]});
    steps_ += places_[root].height + 1;
  }
}

void Paths::LayOut(const Trees& trees) {
  // The children of a split stand together, so a shared child has a slot beside each of its siblings.
  std::vector<uint32_t> children(trees.nodes.size());
  auto size = static_cast<uint32_t>((trees.roots.size() + 1) / 2 * kWordsOfSiblings);
  for (size_t index = 0; index < children.size(); ++index) {
    if (places_[index].height > 0) children[index] = std::exchange(size, size + kWordsOfSiblings);
  }
  auto& [narrow, wide] = words_;
  narrow.resize(size);
  wide.resize(size);

  std::unordered_map<uint64_t, uint32_t> key_places;
  const auto key_place = [&](const TreeNode& split) {
    const auto [found, is_new] = key_places.try_emplace(uint64_t{split.feature} * 2 + split.missing_above, GroupSize());
    if (is_new) columns_.push_back({split.feature, split.missing_above});
    features_ = std::max(features_, int64_t{split.feature} + 1);
    return found->second;
  };
  const auto put = [&](uint32_t index, uint32_t slot) {
    const TreeNode& node = trees.nodes[index];
    places_[index].slot = slot;
    wide[slot + kChildWord] = narrow[slot + kChildWord] = node.leaf ? slot : children[index];
    if (!node.leaf) {
      wide[slot + kKeyWord] = narrow[slot + kKeyWord] = key_place(node);
      narrow[slot] = ThresholdKey<float>(node);
      wide[slot] = ThresholdKey<double>(node);
    } else if (!holds_weights_) {
      wide[slot] = narrow[slot] = vote_ranges_.size() / 2;
      vote_ranges_.push_back(node.below);
      vote_ranges_.push_back(node.above);
    } else if (node.above > node.below) {
      narrow[slot] = std::bit_cast<uint32_t>(static_cast<float>(trees.votes[node.below].weight));
      wide[slot] = std::bit_cast<uint64_t>(trees.votes[node.below].weight);
    }
  };
  for (uint32_t tree = 0; tree < trees.roots.size(); ++tree) {
    put(trees.roots[tree], tree / 2 * kWordsOfSiblings + tree % 2);
  }
  for (size_t index = 0; index < children.size(); ++index) {
    if (places_[index].height == 0) continue;
    put(trees.nodes[index].below, children[index]);
    put(trees.nodes[index].above, children[index] + 1);
  }
}

template <class Real>
void Paths::MakeKeys(const Real* x, int64_t rows, int64_t row_size, OrderKey<Real>* groups) const {
  using Key = OrderKey<Real>;
  for (int64_t first = 0; first < rows; first += kInterleaved) {
    const Real* lanes[kInterleaved];
    for (int i = 0; i < kInterleaved; ++i) lanes[i] = x + std::min(first + i, rows - 1) * row_size;
    groups = std::fill_n(groups, kInterleaved, 0);
    for (const Column column : columns_) {
      const Key missing = column.missing_above ? ~Key{0} : 0;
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
