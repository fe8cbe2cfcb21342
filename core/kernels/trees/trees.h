#pragma once

// Decision trees in the one form that a Forest is built from.

#include <bit>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "kernels/trees/growing_array.h"

namespace ortolan {

struct Split {
  double threshold = 0;  // Never NaN.
  uint32_t feature = 0;
  uint32_t below = 0, above = 0;  // Nodes. Several splits may share a child.
  bool inclusive = false;         // The threshold itself counts as above.
  bool missing_above = false;     // NaN counts as above.
};

struct Vote {
  uint32_t leaf, target;
  double weight;
};

// Nodes are numbered through all trees, first the leaves and then the splits. Every index is in range.
struct Trees {
  enum class Aggregate : uint32_t { kAverage, kSum, kMin, kMax };

  static constexpr int64_t kMaxNodes = 1 << 28;

  size_t nodes() const { return leaves + splits.size(); }
  bool IsLeaf(uint32_t node) const { return node < leaves; }
  const Split& SplitAt(uint32_t node) const { return splits[node - leaves]; }

  uint32_t leaves = 0;
  GrowingArray<Split> splits;
  GrowingArray<Vote> votes;  // Any number for each leaf, in any order.
  std::vector<uint32_t> roots;
  int64_t targets = 1;
  Aggregate aggregate = Aggregate::kSum;
  std::vector<double> bases;  // Added to the final scores of the first targets.
};

// Features are compared as keys: unsigned integers in the same order as the floats. NaN can then be mapped to either
// end.
template <class Real>
using OrderKey = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

template <class Real>
OrderKey<Real> KeyOf(Real value) {
  using Key = OrderKey<Real>;
  constexpr int kSignBit = 8 * sizeof(Key) - 1;
  const auto bits = std::bit_cast<Key>(value + 0);  // The sum turns -0 into 0.
  return bits ^ (-(bits >> kSignBit) | Key{1} << kSignBit);
}

// The highest key that goes to the lower child.
template <class Real>
OrderKey<Real> ThresholdKey(const Split& split) {
  const auto nearest = static_cast<Real>(split.threshold);
  if (nearest > split.threshold || (nearest == split.threshold && split.inclusive)) return KeyOf(nearest) - 1;
  return KeyOf(nearest);
}

}  // namespace ortolan
