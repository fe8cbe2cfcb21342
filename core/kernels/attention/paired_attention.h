#pragma once

// Packs attention's operands for the bfloat16 dot product of AVX-512, which multiplies two steps of the depth at once.
// Each 32-bit lane holds the values of two consecutive rows:
//
//    row 0:  a0 a1 a2 ...
//    row 1:  b0 b1 b2 ...     become     (a0 b0) (a1 b1) (a2 b2) ...

#include "kernels/attention/online_softmax.h"
#include "kernels/simd/halves.h"

namespace ortolan::ORTOLAN_ISA {

inline constexpr bool kHasPairs = Has(kIsa, Isa::kAvx512);

constexpr int64_t Pairs(int64_t count) { return (count + 1) / 2; }

#if defined(__AVX512F__)
[[gnu::always_inline]] inline Vec PairLanes(Vec even, Vec odd) {
  const auto order = (__m512i)(LaneNumbers() * 0x10001 + (kLanes << 16));
  return (Vec)_mm512_permutexvar_epi16(order, (__m512i)RoundToPairs(even, odd));
}

// Pairs the neighbouring rows of a matrix, and an odd last one with zeros. Rows of `to` are whole vectors.
inline void PairRows(const float* from, int64_t stride, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; row += 2) {
    for (int64_t at = 0; at < columns; at += kLanes, to += kLanes) {
      const float* even = from + row * stride + at;
      const int count = LanesLeft(columns, at);
      Store(to, PairLanes(LoadFirst(even, count), row + 1 < rows ? LoadFirst(even + stride, count) : Vec{}));
    }
  }
}
#else
// Declared only, for code that kHasPairs discards.
Vec MultiplyAddPairs(Vec a, Vec b, Vec sum);
void PairRows(const float* from, int64_t stride, int64_t rows, int64_t columns, float* to);
#endif

}  // namespace ortolan::ORTOLAN_ISA
