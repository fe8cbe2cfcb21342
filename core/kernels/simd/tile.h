#pragma once

// Small arrays of vectors that stay in registers, which they do only if every loop over them is unrolled.

#include <utility>

#include "kernels/gemm/epilogue.h"
#include "kernels/simd/vec.h"

// Under AddressSanitizer the arrays are in memory anyway, and checking each unrolled access takes long to compile.
#ifdef __SANITIZE_ADDRESS__
#define ORTOLAN_UNROLL
#else
#define ORTOLAN_UNROLL _Pragma("GCC unroll 16")
#endif

namespace ortolan::ORTOLAN_ISA {

// Calls the body with each index as a constant. It serves where a loop would be unrolled too late to keep its arrays
// in registers.
template <int kCount, class Body>
[[gnu::always_inline]] inline void Unrolled(Body body) {
  [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) __attribute__((always_inline)) {
    (body(std::integral_constant<int, kIndex>()), ...);
  }(std::make_integer_sequence<int, kCount>());
}

// Covers `rows` with tiles, and calls body<height>(first row) for each. The heights are kTileRows, 2 and 1.
template <int kTileRows, class Body>
[[gnu::always_inline]] inline void ForEachTile(int64_t rows, Body body) {
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) body.template operator()<kTileRows>(row);
  for (; row + 2 <= rows; row += 2) body.template operator()<2>(row);
  if (row < rows) body.template operator()<1>(row);
}

// Whether a part of a vector loads and stores as fast as a whole one, so that one piece of code serves for both.
inline constexpr bool kMasksAreFree = Has(kIsa, Isa::kAvx512);

// These load and store a whole vector, or only its first `lanes` if it is `ragged`.
[[gnu::always_inline]] inline Vec LoadPart(const float* from, bool ragged, int lanes) {
  return ragged ? LoadFirst(from, lanes) : Load(from);
}

[[gnu::always_inline]] inline void StorePart(float* to, Vec value, bool ragged, int lanes) {
  ragged ? StoreFirst(to, value, lanes) : Store(to, value);
}

// Forces a vector into a register. Otherwise gcc loads it again for each instruction that uses it.
[[gnu::always_inline]] inline Vec InRegister(Vec x) {
#if defined(__x86_64__)
  asm("" : "+v"(x));
#endif
  return x;
}

// Where a tile's results go.
struct TilePlace {
  int64_t offset;  // From the first result, and from the first addend.
  int64_t column;  // From the first bias.
  int64_t stride;
  int last_lanes;  // Of each row's last vector, if the tile is ragged.
};

// Applies the part of the epilogue that runs in registers to a tile of sums, and stores the tile.
template <bool kRagged, int kRows, int kVectors>
[[gnu::always_inline]] inline void StoreTile(Vec (&sums)[kRows][kVectors], const Epilogue& epilogue, float* y,
                                             TilePlace place) {
  const auto add = [&](const float* terms, int64_t stride) __attribute__((always_inline)) {
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row, terms += stride) {
      ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        sums[row][vector] += LoadPart(terms + vector * kLanes, kRagged && vector == kVectors - 1, place.last_lanes);
      }
    }
  };
  if (const float scale = epilogue.scale; scale != 1) {
    ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Vec& sum : row) sum *= scale; }
  }
  if (epilogue.bias != nullptr) add(epilogue.bias + place.column, 0);
  if (epilogue.residual != nullptr) add(epilogue.residual + place.offset, place.stride);
  if (epilogue.activation.op == ScalarOp::kClip) {
    const Vec low = Splat(epilogue.activation.alpha), high = Splat(epilogue.activation.beta);
    ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Vec& sum : row) sum = Min(Max(sum, low), high); }
  }
  y += place.offset;
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row, y += place.stride) {
    ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      StorePart(y + vector * kLanes, sums[row][vector], kRagged && vector == kVectors - 1, place.last_lanes);
    }
  }
}

}  // namespace ortolan::ORTOLAN_ISA
