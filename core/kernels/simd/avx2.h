#pragma once

#include <immintrin.h>

namespace ortolan::ORTOLAN_ISA {

inline constexpr int kRegisters = 16;

using Vec = float __attribute__((vector_size(32)));

inline Vec MultiplyAdd(Vec a, Vec b, Vec sum) { return _mm256_fmadd_ps(a, b, sum); }
inline Vec Sqrt(Vec x) { return _mm256_sqrt_ps(x); }
inline Vec Min(Vec x, Vec bound) { return _mm256_min_ps(bound, x); }
inline Vec Max(Vec x, Vec bound) { return _mm256_max_ps(bound, x); }

inline __m256i FirstLanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

inline Vec LoadFirst(const float* from, int count) { return _mm256_maskload_ps(from, FirstLanes(count)); }
inline void StoreFirst(float* to, Vec value, int count) { _mm256_maskstore_ps(to, FirstLanes(count), value); }

}  // namespace ortolan::ORTOLAN_ISA
