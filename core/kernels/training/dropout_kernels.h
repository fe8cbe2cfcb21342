#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Which elements of a matrix are dropped. That is a function of their place, so it is the same on any thread and
// instruction set, and a backward pass can draw it again.
//
// Element (row, column) takes word column / 16 % 2 of Threefry-2x32 with 13 rounds (Salmon, Moraes, Dror and Shaw,
// 2011), whose key is the seed and whose counter is (column / 32 * 16 + column % 16, row). It is dropped if that word
// is below ratio * 2^32.
struct DropoutDraw {
  static constexpr int64_t kBlock = 32;

  uint64_t seed = 0;
  float ratio = 0;  // From 0 to 1.
};

struct DropoutKernels {
  // Writes 0 for each of a row's first columns that is dropped, and `kept` for the others, in whole blocks.
  void (*draw)(const DropoutDraw& dropout, int64_t row, int64_t columns, float kept, float* factors);
};

}  // namespace ortolan
