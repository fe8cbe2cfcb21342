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
// has, for each block, a LowBitInputBlock and then the block's values, in one of three forms:
//
//  - Floats.
//  - Int8, with one scale for the block.
//  - Integers of 24 bits, with one scale, as three signed digits in base 256. They are as exact as floats of the size
//    of the block's largest, and an int8 dot product does four times the work of a multiply-add, so three are faster.
//    Four values a, b, c, d take 16 bytes:  a0 b0 c0 d0 | a1 b1 c1 d1 | a2 b2 c2 d2 | unused.

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

struct LowBitInputBlock {
  float scale;          // Of integer values.
  int32_t offset;       // What the middle code adds to their dot product with the codes.
  float sum;            // Of the values, for the zero points.
  float largest_scale;  // With digits: of the row's blocks up to this one, apart from blocks of zeros.
};

// The `parameters` of these kernels.
struct LowBitParameters {
  int64_t block;  // A multiple of 8.
  int bits;
  bool has_zeros, in_bfloat16;
  const float* table;
  MatrixView left;  // Before it was packed.
};

// A list of 4-bit indices into a table, with the first of each byte in its high bits. Each block has a scale.
struct TableCodeList {
  const uint8_t* codes;
  int64_t bytes;
  const float *table, *scales;
  int block_bits;  // A block has 2^block_bits codes, and at least 16.
};

// The size of a group depends on the block. These give `left_bytes` for one value, and leave the rest to be filled in.
struct LowBitKernels {
  static constexpr auto kTables = kInt8Tables;
  static constexpr int kPanelVectors = 2, kTableSize = 16;
  // For all but `by_int8`. A panel of it takes 16 KiB as floats, and its digits lose no bit to the room for their sum.
  static constexpr int64_t kLongestBlock = 128;

  // For 4 and 8 bits. The second pair quantises each block of the left-hand side to int8.
  MicroKernel by_floats[2], by_int8[2];
  // For 4-bit codes that are indices into a table.
  MicroKernel by_table;
  // Gives the weights of any run of a list, for blocks that do not fit panels.
  void (*decode_run)(const TableCodeList& list, int64_t first, int64_t count, float* to);
};

}  // namespace ortolan
