#pragma once

#include <bit>
#include <cstdint>

#include "kernels/trees/forest_paths.h"

namespace ortolan {

// Lays trees out as Paths: first the roots in pairs, and then the children of each split. So a shared child has a slot
// beside each of its siblings.
class PathPlanner {
 public:
  // Throws if the nodes form a cycle.
  explicit PathPlanner(Trees trees);

  // Without their votes.
  const Trees& trees() const { return trees_; }
  int64_t steps() const { return layout_.steps; }
  bool holds_weights() const { return layout_.holds_weights != 0; }

  // The most steps to a leaf. It is also 0 for a split that no root leads to.
  uint32_t HeightOf(uint32_t node) const { return trees_.IsLeaf(node) ? 0 : heights_[node - trees_.leaves]; }
  static uint32_t SlotOfRoot(uint32_t tree) { return tree / 2 * Paths::kWordsOfSiblings + tree % 2; }
  uint32_t SlotOfChildren(uint32_t node) const {
    return ((trees_.roots.size() + 1) / 2 + node - trees_.leaves) * Paths::kWordsOfSiblings;
  }

  template <class Real>
  OrderKey<Real> ThresholdWord(uint32_t node) const {
    if (!trees_.IsLeaf(node)) return ThresholdKey<Real>(trees_.SplitAt(node));
    return holds_weights() ? std::bit_cast<OrderKey<Real>>(static_cast<Real>(weights_[node])) : node;
  }

  Paths::Layout Finish(Sections& sections) &&;

 private:
  void MeasureTrees();
  void MeasureTree(uint32_t root, GrowingArray<uint32_t>& targets);
  void GroupVotesByLeaf();
  void ForEachPair(const auto& visit) const;
  GrowingArray<uint32_t> MakeNarrowWords();
  GrowingArray<uint64_t> MakeWideWords(const GrowingArray<uint32_t>& narrow);

  Trees trees_;
  Paths::Layout layout_;
  GrowingArray<uint32_t> heights_;  // Of the splits.
  GrowingArray<Paths::Tree> records_;
  GrowingArray<Paths::Column> columns_;
  // The paths hold either the weight of each leaf, or its votes.
  GrowingArray<double> weights_;
  GrowingArray<uint32_t> vote_starts_;
  GrowingArray<Vote> votes_;
};

}  // namespace ortolan
