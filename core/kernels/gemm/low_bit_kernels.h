#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue.h"

namespace ortolan {

// A prepared row of a left-hand side is a list of these, each followed by its block's values, as floats or as int8.
struct InputBlock {
  float scale;    // Of int8 values.
  int32_t start;  // What their products with the codes start from, which accounts for the middle code.
  float sum;      // Of the values.
};

// How weights of few bits are packed, and how their inputs are prepared.
//
// A panel is two vectors of columns, and holds for each block its words of codes, then its scales, then its zero points
// less the middle code. A word of 4-bit codes has the first four in the low halves of its bytes.
struct LowBitLayout {
  static constexpr int kPanelVectors = 2;

  int bits;               // 4 or 8.
  int64_t block, blocks;  // The first is a multiple of 8.
  bool has_zeros;
  bool narrow;  // Scales and zero points are bfloat16, with those of the second vector in the high halves.
  bool rounds;  // Inputs become int8.
};

// c = epilogue(x panel)
struct LowBitPanel {
  const std::byte* x;
  int64_t x_stride, rows;
  const uint32_t* weights;
  float* c;
  int64_t c_stride, columns;
  Epilogue epilogue;
};

struct LowBitKernels {
  static constexpr auto kTables = kInt8Tables;
  // Products run fastest on a multiple of this many rows.
  static constexpr int kTileRows = 12;

  int lanes;
  void (*prepare)(const LowBitLayout& layout, const float* x, int64_t depth, std::byte* row);
  void (*multiply)(const LowBitLayout& layout, const LowBitPanel& panel);
};

}  // namespace ortolan
