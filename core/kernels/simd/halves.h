#pragma once

// Vectors from and for 16-bit floats.

#include "kernels/gemm/storage.h"
#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

using WordVec = uint32_t __attribute__((vector_size(sizeof(Vec))));
using HalfVec = uint16_t __attribute__((vector_size(sizeof(Vec) / 2)));

[[gnu::always_inline]] inline WordVec ZeroExtend(HalfVec halves) {
#if defined(__AVX512F__)
  return (WordVec)_mm512_maskz_cvtepu16_epi32(0xFFFF, (__m256i)halves);
#elif defined(__AVX2__)
  return (WordVec)_mm256_cvtepu16_epi32((__m128i)halves);
#else
  return __builtin_convertvector(halves, WordVec);
#endif
}

[[gnu::always_inline]] inline Vec WidenFloat16(HalfVec halves) {
#if defined(__AVX512F__)
  return _mm512_maskz_cvtph_ps(0xFFFF, (__m256i)halves);
#elif defined(__AVX2__)
  return _mm256_cvtph_ps((__m128i)halves);
#elif defined(__aarch64__)
  Vec wide;
  asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(halves));
  return wide;
#else
  const WordVec bits = ZeroExtend(halves);
  const auto size = (IntVec)(bits & 0x7FFF);
  const IntVec normal = (size << 13) + (size >= 0x7C00 ? 224 << 23 : 112 << 23);
  const auto subnormal = (IntVec)(__builtin_convertvector(size, Vec) * 0x1p-24F);
  return (Vec)((WordVec)(size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
#endif
}

template <Storage kStorage>
[[gnu::always_inline]] inline Vec LoadWidened(const uint16_t* from) {
  HalfVec halves;
  __builtin_memcpy(&halves, from, sizeof halves);
  return kStorage == Storage::kFloat16 ? WidenFloat16(halves) : (Vec)(ZeroExtend(halves) << 16);
}

// These are in assembly so that nothing around them is compiled for AVX512-BF16, which some processors of this set
// lack.
#if defined(__AVX512F__)
// Adds the two products of each lane's pairs.
[[gnu::always_inline]] inline Vec MultiplyAddPairs(Vec a, Vec b, Vec sum) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

[[gnu::always_inline]] inline Vec RoundToPairs(Vec first, Vec second) {
  Vec pairs;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(pairs) : "v"(first), "v"(second));
  return pairs;
}
#endif

}  // namespace ortolan::ORTOLAN_ISA
