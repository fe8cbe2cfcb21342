#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "kernels/trees/trees.h"

namespace ortolan {

// Trees laid out for walks without branches, several abreast to hide the latency of their loads.
//
// A node is a slot of three words: a threshold, where to find the key to compare it with, and the slot of its lower
// child. Siblings are interleaved, so a step adds the outcome of the comparison to that last word. A leaf compares
// with a key of 0 and is its own lower child, so walks rest there, and its threshold is free to hold its result.
class Paths {
 public:
  static constexpr int kAbreast = 8;
  static constexpr int kKeyWord = 2, kChildWord = 4, kWordsOfSiblings = 6;

  struct Tree {
    uint32_t root;    // A slot.
    uint32_t depth;   // The most steps to a leaf.
    uint32_t target;  // Where holds_weights().
  };
  // What was learnt of each node on the way.
  struct Place {
    uint32_t slot = 0;
    uint32_t height = 0;
  };

  // Throws if the nodes form a cycle.
  explicit Paths(const Trees& trees);

  std::span<const Tree> trees() const { return trees_; }
  int64_t features() const { return features_; }
  int64_t steps() const { return steps_; }
  const Place& place(uint32_t node) const { return places_[node]; }

  // Whether each tree adds to one target alone. A leaf's result is then the bits of its weight, and else its number.
  bool holds_weights() const { return holds_weights_; }
  uint32_t FirstVote(uint32_t leaf) const { return vote_ranges_[2 * leaf]; }
  uint32_t EndOfVotes(uint32_t leaf) const { return vote_ranges_[2 * leaf + 1]; }

  template <class Real>
  const OrderKey<Real>* words() const {
    return std::get<std::vector<OrderKey<Real>>>(words_).data();
  }

  // The keys of kAbreast rows are interleaved in a group of this size.
  int64_t GroupSize() const { return static_cast<int64_t>(columns_.size() + 1) * kAbreast; }
  template <class Real>
  void MakeKeys(const Real* x, int64_t rows, int64_t row_size, OrderKey<Real>* groups) const;

  // Takes each walk to its leaf. Walk i reads the keys of row i * kRowStep.
  template <int kRowStep, class Key>
  [[gnu::always_inline]] static void Walk(const Key* words, const Key* keys, uint32_t depth, size_t (&at)[kAbreast]) {
    // Most leaves of a deep tree are far above its deepest, so there it pays to look now and then.
    constexpr uint32_t kShallow = 12, kStepsBetweenLooks = 6;
    while (depth > 0) {
      uint32_t steps = depth <= kShallow ? depth : kStepsBetweenLooks;
      for (depth -= steps; steps > 0; --steps) {
#pragma GCC unroll 8
        for (size_t i = 0; i < kAbreast; ++i) {
          const bool above = words[at[i]] < keys[words[at[i] + kKeyWord] + i * kRowStep];
          at[i] = size_t{words[at[i] + kChildWord]} + above;
        }
      }
      if (depth == 0) return;
      Key under_way = 0;
#pragma GCC unroll 8
      for (const size_t slot : at) under_way |= words[slot + kKeyWord];
      if (under_way == 0) return;
    }
  }

 private:
  struct Column {
    uint32_t feature;
    bool missing_above;
  };

  void LayOut(const Trees& trees);

  std::tuple<std::vector<uint32_t>, std::vector<uint64_t>> words_;
  std::vector<Tree> trees_;
  std::vector<Column> columns_;
  std::vector<Place> places_;
  std::vector<uint32_t> vote_ranges_;
  int64_t features_ = 0;
  int64_t steps_ = 0;
  bool holds_weights_;
};

}  // namespace ortolan
