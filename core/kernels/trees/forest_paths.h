#pragma once

#include <cstdint>
#include <span>

#include "kernels/trees/sections.h"
#include "kernels/trees/trees.h"

namespace ortolan {

// Trees laid out for walks without branches. Several walks are interleaved, to hide the latency of their loads.
//
// A node has three words: its threshold, the offset of the key to compare with that, and the slot of its lower child. A
// node's slot is the index of its threshold. Two siblings are interleaved in six words, so one step is
//
//    slot = words[slot + kChildWord] + (words[slot] < keys[words[slot + kKeyWord]])
//
// A leaf has the key offset 0, where the key is always 0, and is its own lower child. So a walk stays at a leaf, and
// the threshold word is free to hold the leaf's result. The tree  x0 > 5 ? (x1 > 2 ? C : B) : A  becomes:
//
//    index    0  1  2  3  4  5    6  7  8   9 10 11   12 13 14 15 16 17
//    word     5  .  8  .  6  .    A  2  0  16  6 12    B  C  0  0 12 13
//             the root            its two children     the children of x1 > 2
//
// The keys of eight rows form a group: eight zeros, then x0 of each row (offset 8), then x1 of each (offset 16).
class Paths {
 public:
  static constexpr int kInterleaved = 8;
  static constexpr int kKeyWord = 2, kChildWord = 4, kWordsOfSiblings = 6;

  struct Tree {
    uint32_t root;    // A slot.
    uint32_t depth;   // The most steps to a leaf.
    uint32_t target;  // The target that it adds to, if holds_weights().
  };
  // What a key is made from.
  struct Column {
    uint32_t feature;
    uint32_t missing_above;
  };
  struct Layout {
    Section<uint32_t> narrow_words;  // For float32 features.
    Section<uint64_t> wide_words;
    Section<Tree> trees;
    Section<Column> columns;
    Section<uint32_t> vote_starts;  // Of each leaf, and then the end.
    Section<Vote> votes;
    int64_t features = 0, steps = 0, holds_weights = 0;
  };

  Paths(const Layout& layout, const std::byte* data) : layout_(layout), data_(data) {}

  std::span<const Tree> trees() const { return layout_.trees.In(data_); }
  int64_t features() const { return layout_.features; }
  int64_t steps() const { return layout_.steps; }

  // Whether each tree adds to a single target. If so, a leaf's result is the bits of its weight. Otherwise it is the
  // leaf's number, for VotesOf.
  bool holds_weights() const { return layout_.holds_weights != 0; }
  std::span<const Vote> VotesOf(uint32_t leaf) const {
    const uint32_t* range = &layout_.vote_starts.In(data_)[leaf];
    return {layout_.votes.In(data_).data() + range[0], range[1] - range[0]};
  }

  template <class Real>
  const OrderKey<Real>* words() const {
    const int64_t offset = std::is_same_v<Real, float> ? layout_.narrow_words.offset : layout_.wide_words.offset;
    return reinterpret_cast<const OrderKey<Real>*>(data_ + offset);
  }

  // The keys of kInterleaved rows are interleaved in a group of this size.
  int64_t GroupSize() const { return (layout_.columns.count + 1) * kInterleaved; }
  template <class Real>
  void MakeKeys(const Real* x, int64_t rows, int64_t row_size, OrderKey<Real>* groups) const;

  // Takes each walk to its leaf. Walk i reads the keys of row i * kRowStep.
  template <int kRowStep, class Key>
  [[gnu::always_inline]] static void Walk(const Key* words, const Key* keys, uint32_t depth,
                                          size_t (&at)[kInterleaved]) {
    // Most leaves of a deep tree lie far above the deepest, so it pays to check regularly whether all walks have ended.
    constexpr uint32_t kShallow = 12, kStepsBetweenChecks = 6;
    while (depth > 0) {
      uint32_t steps = depth <= kShallow ? depth : kStepsBetweenChecks;
      for (depth -= steps; steps > 0; --steps) {
#pragma GCC unroll 8
        for (size_t i = 0; i < kInterleaved; ++i) {
          const bool above = words[at[i]] < keys[words[at[i] + kKeyWord] + i * kRowStep];
          at[i] = static_cast<size_t>(words[at[i] + kChildWord]) + above;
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
  Layout layout_;
  const std::byte* data_;
};

}  // namespace ortolan
