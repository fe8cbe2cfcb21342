#pragma once

// The micro-kernels for AMX. A row of a tile is 16 words, which is what one vector of a panel holds for AVX-512 VNNI or
// BF16. So these kernels read the same packed weights as those, and either can stand in for the other.
//
//                             b: 16 rows of a panel    +------+------+------+------+
//                                                      |  5   |  6   |  7   |  5   |     The numbers are those of
//                                                      +------+------+------+------+     the tile registers.
//                                          +------+    +------+------+------+------+
//                  a: 16 rows of 16 words  |  4   |    |  0   |  1   |  2   |  3   |  sums
//                                          +------+    +------+------+------+------+

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

struct AmxKernels {
  static constexpr int kTileRows = 16, kTileWords = 16;

  // Asks the system for the tile registers. The kernels fault unless it has given them.
  bool (*acquire)();
  MicroKernel int8;            // As Int8Kernels::dense.
  MicroKernel bfloat16_pairs;  // As that of FloatKernels, but the depth may be any number of groups.
};

// Null unless `isa` has AMX, the system allows it, and the kernels pass their self-check.
const AmxKernels* AmxKernelsFor(Isa isa);

}  // namespace ortolan
