#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

// For 8-bit matrices that both arrive at run time. With its zero point subtracted, a value takes 16 bits, and products
// of those are exact on every instruction set. A group is two int16, and the int32 sums wrap around.
struct Int16Kernels {
  MicroKernel int16;

  // Packs a block of `b`, less a zero point for each column, into rows of `tile_columns` groups. Its columns must be
  // dense. An odd last row is paired with zeros.
  void (*pack_right)(const BasicMatrixView<uint8_t>& block, bool is_signed, const int32_t* zeros, uint32_t* to);
};

}  // namespace ortolan
