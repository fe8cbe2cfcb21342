#pragma once

// The micro-kernels for weights of 4 or 8 bits with a scale for each block of a column. A group is one such block.
//
// A panel is two vectors of columns wide. For each block it holds rows of 32-bit words, with a word for each column.
// With 4-bit codes in blocks of 32, and vectors of 16 lanes:
//
//                       column 0 ... 15     column 16 ... 31
//                     +-------------------+-------------------+
//     codes 0-7       |                   |                   |     A word's bytes hold the codes 0|4, 1|5, 2|6, 3|7
//       ...           |                   |                   |     as low|high, so a shift and a mask give four
//     codes 24-31     |                   |                   |     neighbours for an int8 dot product.
//                     +-------------------+-------------------+
//     scales          |       float       |       float       |     Where bfloat16 holds all scales and zero points
//     zero points     |       float       |       float       |     exactly, each of these rows is half as long: word
//                     +-------------------+-------------------+     i has column i low and column 16 + i high.
//
// Zero points are counted from the middle code, and are left out if all are then 0. A packed row of the left-hand side
// has, for each block, a LowBitInputBlock and then the block's values.

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

struct LowBitInputBlock {
  float scale;     // Of int8 values.
  int32_t offset;  // What the middle code adds to their dot product with the codes.
  float sum;       // Of the values, for the zero points.
};

// The `parameters` of these kernels.
struct LowBitParameters {
  int64_t block;  // A multiple of 8.
  bool has_zeros, in_bfloat16;
  const float* table;
};

// The size of a group depends on the block. These give `left_bytes` for one value, and leave the rest to be filled in.
struct LowBitKernels {
  static constexpr auto kTables = kInt8Tables;
  static constexpr int kPanelVectors = 2, kTableSize = 16;

  // For 4 and 8 bits. The second pair quantises each block of the left-hand side to int8.
  MicroKernel by_floats[2], by_int8[2];
  // For 4-bit codes that are indices into a table.
  MicroKernel by_table;
};

}  // namespace ortolan
