#pragma once

// Operations that cross the lanes of a vector.

#include <utility>

#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

// Lane i of the result is lane kSource(i) of `a` and `b` laid end to end.
template <auto kSource>
[[gnu::always_inline]] inline Vec Shuffle(Vec a, Vec b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }(std::make_integer_sequence<int, kLanes>());
}

inline IntVec LaneNumbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) {
    return IntVec{kLane...};
  }(std::make_integer_sequence<int, kLanes>());
}

// Combines all lanes, and gives the result in each.
template <int kStep = kLanes / 2, class Operation>
[[gnu::always_inline]] inline Vec FoldLanes(Vec x, Operation operation) {
  x = operation(x, Shuffle<[](int lane) { return lane ^ kStep; }>(x, x));
  if constexpr (kStep > 1) x = FoldLanes<kStep / 2>(x, operation);
  return x;
}

inline float SumOfLanes(Vec x) {
  return FoldLanes(x, [](Vec a, Vec b) { return a + b; })[0];
}

// The result need not be NaN if a lane is.
inline float MaxOfLanes(Vec x) {
  return FoldLanes(x, [](Vec a, Vec b) { return Max(a, b); })[0];
}

inline bool AnyLane(IntVec condition) {
  return FoldLanes((Vec)condition, [](Vec a, Vec b) { return (Vec)((IntVec)a | (IntVec)b); })[0] != 0;
}

// Interleaves two vectors within each group of four lanes, which is one instruction everywhere.
[[gnu::always_inline]] inline void Interleave(Vec& a, Vec& b) {
  const Vec low = Shuffle<[](int lane) { return lane / 4 * 4 + lane % 4 / 2 + lane % 2 * kLanes; }>(a, b);
  b = Shuffle<[](int lane) { return lane / 4 * 4 + lane % 4 / 2 + lane % 2 * kLanes + 2; }>(a, b);
  a = low;
}

// Trades the odd groups of kGroup lanes in `a` for the even ones in `b`.
template <int kGroup>
[[gnu::always_inline]] inline void TradeGroups(Vec& a, Vec& b) {
  const Vec even = Shuffle<[](int lane) { return (lane & kGroup) != 0 ? kLanes + lane - kGroup : lane; }>(a, b);
  b = Shuffle<[](int lane) { return (lane & kGroup) != 0 ? kLanes + lane : lane + kGroup; }>(a, b);
  a = even;
}

// Transposes a square of floats: first each block of 4 by 4, then ever larger blocks of those.
template <int kGroup = 1>
[[gnu::always_inline]] inline void Transpose(Vec (&rows)[kLanes]) {
#pragma GCC unroll 16
  for (int row = 0; row < kLanes; ++row) {
    if constexpr (kGroup >= 4) {
      if ((row & kGroup) == 0) TradeGroups<kGroup>(rows[row], rows[row + kGroup]);
    } else if (constexpr int kApart = 2 / kGroup; (row & kApart) == 0) {
      Interleave(rows[row], rows[row + kApart]);
    }
  }
  if constexpr (2 * kGroup < kLanes) Transpose<2 * kGroup>(rows);
}

// Adds neighbouring groups of kGroup lanes. The even groups of the result come from `a` and the odd ones from `b`.
template <int kGroup>
[[gnu::always_inline]] inline Vec FoldPair(Vec a, Vec b) {
  TradeGroups<kGroup>(a, b);
  return a + b;
}

// Lane i of the result is the sum of the lanes of rows[i]. Overwrites the rows.
template <int kCount = kLanes>
[[gnu::always_inline]] inline Vec SumsOfRows(Vec (&rows)[kLanes]) {
  if constexpr (kCount == 1) {
    return rows[0];
  } else {
#pragma GCC unroll 8
    for (int row = 0; row < kCount / 2; ++row) rows[row] = FoldPair<kCount / 2>(rows[row], rows[row + kCount / 2]);
    return SumsOfRows<kCount / 2>(rows);
  }
}

}  // namespace ortolan::ORTOLAN_ISA
