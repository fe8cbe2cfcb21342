#pragma once

// Multiplies a few rows by a matrix whose columns are dense, as keys and PyTorch's weights are. Vectors along the depth
// would need fewer shuffles, but would add in another order than the kernels for many rows.

#include <type_traits>

#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {

// Up to a vector's worth of columns, each of which is dense.
struct DenseColumns {
  const float* first;
  int64_t stride, depth;
  int count;
  int64_t ahead;  // How many floats ahead to prefetch.
};

// Adds the dot product of each row and column i to lane i of sums[row], in order. Spare lanes repeat the last column.
template <int kRows>
[[gnu::always_inline]] inline void MultiplyByColumns(const float* const (&rows)[kRows], const DenseColumns columns,
                                                     Vec (&sums)[kRows]) {
  // Memory is fastest when read in order, so contiguous columns are prefetched in the order of their addresses.
  const bool adjoin = columns.stride == columns.depth;
  const int64_t step_ahead = adjoin ? kLanes : columns.stride;
  ForEachPiece(columns.depth, [&](auto piece) __attribute__((always_inline)) {
    Vec square[kLanes];
    const float* column = columns.first;
    const float* upcoming = column + columns.ahead + piece.at * (adjoin ? kLanes : 1);
    ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += step_ahead;
      square[i] = piece.Read(column);
      column += i + 1 < columns.count ? columns.stride : 0;
    }
    Transpose(square);
    ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
      if (std::is_same_v<decltype(piece), LastPiece> && piece.at + i >= columns.depth) continue;
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        sums[row] = MultiplyAdd(Splat(rows[row][piece.at + i]), square[i], sums[row]);
      }
    }
  });
}

}  // namespace ortolan::ORTOLAN_ISA
