#pragma once

// The two matrix products of attention, for one panel of rows. The panel's matrices are stored transposed, with a row
// of attention in each lane, so keys and values are read in place and broadcast:
//
//    scores[key][rows]     = sum over d   of  keys[key][d]        * queries[d][rows]
//    outputs[column][rows] = sum over key of  values[key][column] * weights[key][rows]
//                                             one float             one to three vectors

#include "kernels/attention/lookahead.h"
#include "kernels/attention/paired_attention.h"
#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

// A panel is up to three vectors wide. A register tile has Height rows of that width, which leaves registers for the
// operands.
constexpr int kMostVectors = 3;
constexpr int Height(int vectors) { return kRegisters == 32 || vectors == 1 ? 8 : 4; }

// The left side of a product, read in place. Its strides count bytes: given floats, gcc optimises only for a stride
// of 1.
struct Strided {
  Strided(const float* first, int64_t row_count, int64_t column_count, int64_t row_floats, int64_t depth_floats)
      : data(reinterpret_cast<const char*>(first)),
        rows(row_count),
        depth(column_count),
        row_stride(row_floats * int64_t{sizeof(float)}),
        depth_stride(depth_floats * int64_t{sizeof(float)}) {}

  const char* data;
  int64_t rows, depth, row_stride, depth_stride;
};

// Calls store(first row, tile) for each tile of a b. The last row repeats up to a multiple of the height.
template <int kVectors, bool kPaired, class Store>
[[gnu::always_inline]] inline void Multiply(const Strided a, const Vec* b, Lookahead& ahead, Store store) {
  constexpr int kRows = Height(kVectors);
  int64_t offsets[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) offsets[row] = row * a.row_stride;
  for (int64_t top = 0; top < a.rows; top += kRows) {
    ahead.Step();
    if (top + kRows > a.rows) [[unlikely]] {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) offsets[row] = Min<int64_t>(row, a.rows - 1 - top) * a.row_stride;
    }
    Vec sums[kRows][kVectors] = {};
    const char* left = a.data + top * a.row_stride;
    for (const Vec *right = b, *end = b + a.depth * kVectors; right != end; right += kVectors, left += a.depth_stride) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Vec factor = Splat(*reinterpret_cast<const float*>(left + offsets[row]));
#pragma GCC unroll 3
        for (int vector = 0; vector < kVectors; ++vector) {
          if constexpr (kPaired) {
            sums[row][vector] = MultiplyAddPairs(factor, right[vector], sums[row][vector]);
          } else {
            sums[row][vector] = MultiplyAdd(factor, right[vector], sums[row][vector]);
          }
        }
      }
    }
    store(top, sums);
  }
}

template <int kRows, int kVectors, class Body>
[[gnu::always_inline]] inline void ForEachOf(Vec (&tile)[kRows][kVectors], Body body) {
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) body(i / kVectors, i % kVectors, tile[i / kVectors][i % kVectors]);
}

// Computes the scores, adds `mask` if there is one, and updates the maxima while the scores are still in registers.
template <int kVectors, bool kPaired>
[[gnu::noinline]] void Score(const Strided& keys, const Vec* queries, const float* mask, int64_t mask_stride,
                             Vec* scores, Vec* maxima, Lookahead& ahead) {
  Multiply<kVectors, kPaired>(keys, queries, ahead, [=, last = keys.rows - 1](int64_t top, auto& tile) {
    if (mask != nullptr) {
      ForEachOf(tile, [=](int row, int /*vector*/, Vec& score) { score += mask[Min(top + row, last) * mask_stride]; });
    }
    ForEachOf(tile, [=](int row, int vector, Vec score) { scores[(top + row) * kVectors + vector] = score; });
    ForEachOf(tile, [=](int /*row*/, int vector, Vec score) { maxima[vector] = Max(maxima[vector], score); });
  });
}

template <int kVectors, bool kPaired>
[[gnu::noinline]] void AddValues(const Strided& values, const Vec* weights, const Rescaling* rescalings, bool begun,
                                 Vec* outputs, Lookahead& ahead) {
  Multiply<kVectors, kPaired>(values, weights, ahead, [=](int64_t top, auto& tile) {
    Vec* output = outputs + top * kVectors;
    if (begun) {
      ForEachOf(tile, [=](int row, int vector, Vec& sum) {
        sum = rescalings[vector].Add(output[row * kVectors + vector], sum);
      });
    }
    ForEachOf(tile, [=](int row, int vector, Vec sum) { output[row * kVectors + vector] = sum; });
  });
}

}  // namespace ortolan::ORTOLAN_ISA
