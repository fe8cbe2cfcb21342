#pragma once

#include <immintrin.h>

namespace ortolan::ORTOLAN_ISA {

inline constexpr int kRegisters = 32;

using Vec = float __attribute__((vector_size(64)));

inline Vec MultiplyAdd(Vec a, Vec b, Vec sum) { return _mm512_fmadd_ps(a, b, sum); }
inline Vec Sqrt(Vec x) { return _mm512_maskz_sqrt_ps(0xFFFF, x); }

// A NaN in `x` is returned. A NaN in `bound` may be ignored.
inline Vec Min(Vec x, Vec bound) { return _mm512_maskz_min_ps(0xFFFF, bound, x); }
inline Vec Max(Vec x, Vec bound) { return _mm512_maskz_max_ps(0xFFFF, bound, x); }

inline __mmask16 FirstLanes(int count) { return static_cast<__mmask16>((1U << count) - 1); }

// These touch only the first `count` floats, from none to a whole vector. Other lanes load as zero.
inline Vec LoadFirst(const float* from, int count) { return _mm512_maskz_loadu_ps(FirstLanes(count), from); }
inline void StoreFirst(float* to, Vec value, int count) { _mm512_mask_storeu_ps(to, FirstLanes(count), value); }

}  // namespace ortolan::ORTOLAN_ISA
