#pragma once

// Small tables, read with permutes, which are several times faster than gathers.

#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

inline IntVec LoadInts(const void* from) {
  IntVec value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

// Lane i of the result is table[index[i] % kSize], for a power of two. The table must fill at least a vector, and
// where it is smaller than one the indices must be in range.
template <int kSize>
[[gnu::always_inline]] inline IntVec LookUp(const uint32_t* table, IntVec index) {
#if defined(__AVX512F__)
  if constexpr (kSize <= 16)
    return (IntVec)_mm512_maskz_permutexvar_epi32(0xFFFF, (__m512i)index, (__m512i)LoadInts(table));
  if constexpr (kSize == 32) {
    return (IntVec)_mm512_permutex2var_epi32((__m512i)LoadInts(table), (__m512i)index, (__m512i)LoadInts(table + 16));
  }
  constexpr bool kByHalves = kSize > 32;
#elif defined(__AVX2__)
  if constexpr (kSize <= 8) return (IntVec)_mm256_permutevar8x32_epi32((__m256i)LoadInts(table), (__m256i)index);
  constexpr bool kByHalves = kSize > 8 && kSize <= 64;
#else
  constexpr bool kByHalves = false;
#endif
  if constexpr (kByHalves) {
    const IntVec low = LookUp<kSize / 2>(table, index), high = LookUp<kSize / 2>(table + kSize / 2, index);
    return index << (32 - __builtin_ctz(kSize)) < 0 ? high : low;
  } else {
    IntVec result{};
    for (int lane = 0; lane < kLanes; ++lane) result[lane] = static_cast<int32_t>(table[index[lane] & (kSize - 1)]);
    return result;
  }
}

}  // namespace ortolan::ORTOLAN_ISA
