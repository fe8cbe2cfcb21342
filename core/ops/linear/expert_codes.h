#pragma once

#include <array>
#include <cstdint>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "graph/shapes.h"
#include "kernels/index_range.h"
#include "tensor/tensor.h"

namespace ortolan {

// Quantised experts, as QMoE stores them. The codes of a column are a stream of bits, lowest first.
//
//   weight = (code - zero point) scale      or, with the attribute fp4,      float4_e2m1(code) scale factor
//
//   codes        [experts, columns, depth]
//   scales       [experts, columns, depth / block], or without blocks [experts, columns]
//   zero points  Codes in the shape of the scales, of which each row fills whole bytes. By default 2^(bits - 1).
//   factors      [experts]
//
// With the attribute `interleaved`, the codes are in the order of CUTLASS's kernels for Ampere. The depth is cut into
// tiles of 64, and 16 / bits neighbouring columns take turns tile by tile. Within a tile, each four 32-bit words hold a
// run of codes. With 4 bits:
//
//   word 0:  0  8 16 24  1  9 17 25      word 2:  4 12 20 28  5 13 21 29
//   word 1:  2 10 18 26  3 11 19 27      word 3:  6 14 22 30  7 15 23 31
struct ExpertCodes {
  // The inputs of ortolan:LowBitExpertMatMul. The last two may be no tensor.
  struct Stored {
    Tensor codes, scales, zeros, factors;
  };
  // Codes of decoded_bits(), and float32 scales and zero points. Without zero points, each is the middle code.
  struct Decoded {
    Tensor codes, scales, zeros;
  };

  static constexpr std::array<float, 16> kFp4Levels = {0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                                       -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};

  int64_t bits;
  int64_t block;  // 0 where a column has one scale.
  bool fp4, interleaved;

  explicit ExpertCodes(const Attributes& attributes);

  int64_t decoded_bits() const { return bits == 3 ? 4 : bits; }

  // Checks those inputs against each other. Gives the number of experts, the depth and the columns.
  Dims Sizes(const Shapes& io) const;

  // Takes all columns of some experts, or a run of one's columns that begins and ends on a multiple of 8 or at its end.
  Decoded Decode(const Context& context, const Stored& stored, IndexRange experts, IndexRange columns) const;
};

}  // namespace ortolan
