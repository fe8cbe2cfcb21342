#pragma once

// Exact products of 8-bit integers, and 8-bit integers as vector lanes. Sums wrap around. Dot is one instruction with
// VNNI or the Arm dot product, so a family that calls it should list kInt8Tables.

#include "kernels/simd/vec.h"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace ortolan::ORTOLAN_ISA {

using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));
using Halves = int16_t __attribute__((vector_size(sizeof(Vec))));
using LaneBytes = uint8_t __attribute__((vector_size(kLanes)));

inline Words LoadWords(const void* from) { return (Words)Load(static_cast<const float*>(from)); }
inline void StoreWords(void* to, Words value) { Store(static_cast<float*>(to), (Vec)value); }

inline Words SplatWord(const void* from) {
  uint32_t word = 0;
  __builtin_memcpy(&word, from, sizeof word);
  return word + Words{};
}

inline Vec ToFloats(Words signed_integers) { return __builtin_convertvector((IntVec)signed_integers, Vec); }

// An optimisation barrier for a vector. Without it, gcc regroups a chain of sums until it runs out of registers, and
// moves operations on a broadcast value into slower scalar code.
[[gnu::always_inline]] inline Words Opaque(Words words) {
#if defined(__x86_64__)
  asm("" : "+v"(words));
#endif
  return words;
}

// Adding this to a float below 2^22 in size rounds it, ties to even, and leaves that integer in the lowest bits.
inline constexpr float kIntegerMaker = 0x1.8p23F;

// In each lane, the sum of the products of its two signed halves.
inline Words MultiplyPairs(Words a, Words b) {
#if defined(__AVX512BW__)
  return (Words)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
  return (Words)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(__x86_64__)
  return (Words)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(__wasm__)
  return (Words)wasm_i32x4_dot_i16x8((v128_t)a, (v128_t)b);
#else
  return (Words)(((IntVec)(a << 16) >> 16) * ((IntVec)(b << 16) >> 16) + ((IntVec)a >> 16) * ((IntVec)b >> 16));
#endif
}

inline Words Joined(Halves sums) { return MultiplyPairs((Words)sums, Words{} + 0x00010001); }

// Dot adds to each lane the products of its four unsigned bytes, each less kUnsignedShift, and its four signed ones.
// DotSmall shifts nothing, and needs each two neighbouring products to sum to an int16. Where Dot is one instruction,
// it also needs unsigned bytes below 128.
#if defined(__AVX512VNNI__) || defined(ORTOLAN_AVX_VNNI) || (defined(ORTOLAN_NEON) && defined(__ARM_FEATURE_DOTPROD))

#if defined(ORTOLAN_NEON) && !defined(__ARM_FEATURE_MATMUL_INT8)
inline constexpr int kUnsignedShift = 128;
#else
inline constexpr int kUnsignedShift = 0;
#endif

inline Words AsUnsigned(Words bytes) { return bytes ^ kUnsignedShift * 0x01010101U; }
inline Words AsSigned(Words bytes) { return bytes; }

[[gnu::always_inline]] inline Words Dot(Words sum, Words a, Words b) {
#if defined(ORTOLAN_AVX_VNNI)
  sum = Vpdpbusd(sum, a, b);
#elif defined(__x86_64__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#elif defined(__ARM_FEATURE_MATMUL_INT8)
  asm("usdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#else
  asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
#endif
  return sum;
}

[[gnu::always_inline]] inline Words DotSmall(Words sum, Words a, Words b) { return Dot(sum, a, b); }

#if defined(__ARM_FEATURE_MATMUL_INT8)
// `a` is two rows of eight unsigned bytes and `b` two of eight signed ones. Adds a0 b0, a0 b1, a1 b0 and a1 b1.
[[gnu::always_inline]] inline Words DotPairs(Words sums, Words a, Words b) {
  asm("usmmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
}
#endif

#else

inline constexpr int kUnsignedShift = 0;

using UnsignedHalves = uint16_t __attribute__((vector_size(sizeof(Vec))));

// The even and the odd bytes, in 16 bits each.
struct Widened {
  Words even, odd;
};

inline Widened AsUnsigned(Words bytes) { return {bytes & 0x00FF00FF, (Words)((UnsignedHalves)bytes >> 8)}; }
inline Widened AsSigned(Words bytes) {
  return {(Words)((Halves)((UnsignedHalves)bytes << 8) >> 8), (Words)((Halves)bytes >> 8)};
}

[[gnu::always_inline]] inline Words Dot(Words sum, const Widened& a, const Widened& b) {
  sum += MultiplyPairs(a.even, b.even) + MultiplyPairs(a.odd, b.odd);
#if defined(__wasm__)
  sum = InOrder(sum);
#endif
  return sum;
}

#if defined(__AVX2__)
[[gnu::always_inline]] inline Words DotSmall(Words sum, Words a, Words b) {
  Halves pairs;
  asm("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
  return Opaque(sum + Joined(pairs));
}

// Keeps the two halves of each sum apart, in an int16 each. Volatile, or gcc reorders a tile until it spills.
[[gnu::always_inline]] inline Halves DotSmall(Halves sums, Words a, Words b) {
  Halves pairs;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sums), "=&v"(pairs) : "v"(a), "v"(b));
  return sums;
}
#elif defined(__wasm_relaxed_simd__)
// Engines agree on this only for unsigned bytes below 128.
[[gnu::always_inline]] inline Words DotSmall(Words sum, Words a, Words b) {
  return InOrder((Words)wasm_i32x4_relaxed_dot_i8x16_i7x16_add((v128_t)b, (v128_t)a, (v128_t)sum));
}
#else
[[gnu::always_inline]] inline Words DotSmall(Words sum, Words a, Words b) {
  return Dot(sum, AsUnsigned(a), AsSigned(b));
}
#endif

#endif

// Dot over one word, or over kStepWords. Two go by way of int16, in which the products of the same halves of both
// must fit.
template <int kWords>
[[gnu::always_inline]] inline Words DotStep(Words sum, const Words* a, const Words* b) {
  static_assert(kWords == 1);
  return Dot(sum, AsUnsigned(*a), AsSigned(*b));
}

#if defined(__AVX2__) && !defined(__AVX512VNNI__) && !defined(ORTOLAN_AVX_VNNI)
inline constexpr int kStepWords = 2;

template <>
[[gnu::always_inline]] inline Words DotStep<2>(Words sum, const Words* a, const Words* b) {
  // Written out, since AVX2's tile leaves just two registers, and gcc would spill its sums.
  static constexpr Words kOnes = Words{} + 0x00010001;
  Words first, second;
  asm("vpmaddubsw %5, %3, %1\n\tvpmaddubsw %6, %4, %2\n\tvpaddw %2, %1, %1\n\tvpmaddwd %7, %1, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum), "=&v"(first), "=&v"(second)
      : "v"(a[0]), "v"(a[1]), "v"(b[0]), "v"(b[1]), "m"(kOnes));
  return sum;
}

// The 16 bytes at `from`, repeated to fill a vector.
inline Words RepeatBytes(const uint8_t* from) {
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
#if defined(__AVX512BW__)
  return (Words)_mm512_maskz_broadcast_i32x4(0xFFFF, bytes);
#else
  return (Words)_mm256_broadcastsi128_si256(bytes);
#endif
}

// Permutes the bytes within each group of 16.
inline Words ShuffleBytes(Words bytes, Words indices) {
#if defined(__AVX512BW__)
  return (Words)_mm512_shuffle_epi8((__m512i)bytes, (__m512i)indices);
#else
  return (Words)_mm256_shuffle_epi8((__m256i)bytes, (__m256i)indices);
#endif
}

// Each byte of the result is from[index], for an index below 16.
inline Words PickBytes(const uint8_t* from, Words indices) { return ShuffleBytes(RepeatBytes(from), indices); }

// Regroups the two words of each step into the four bytes of its first int16 and those of its second.
inline Words BySharedSum(Words steps) {
  static constexpr uint8_t kOrder[] = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
  return ShuffleBytes(steps, RepeatBytes(kOrder));
}
#else
inline constexpr int kStepWords = 1;

// Only steps of two words need these.
Words PickBytes(const uint8_t* from, Words indices);
Words BySharedSum(Words steps);
#endif

// One unsigned byte for each of the first `count` lanes.
[[gnu::always_inline]] inline Words LoadBytes(const uint8_t* from, int count = kLanes) {
#if defined(__AVX512BW__)
  return (Words)_mm512_maskz_cvtepu8_epi32(0xFFFF, _mm_maskz_loadu_epi8(FirstLanes(count), from));
#else
  LaneBytes bytes{};
  if (count == kLanes) {
    __builtin_memcpy(&bytes, from, kLanes);
  } else {
    for (int lane = 0; lane < count; ++lane) bytes[lane] = from[lane];
  }
#if defined(__AVX2__)
  return (Words)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#elif defined(ORTOLAN_NEON)
  return (Words)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)vdup_n_u32((uint32_t)bytes))));
#elif defined(__wasm__)
  return (Words)wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_u32x4_splat((uint32_t)bytes)));
#else
  return __builtin_convertvector(bytes, Words);
#endif
#endif
}

// The lowest byte of each of the first `count` lanes.
[[gnu::always_inline]] inline void StoreBytes(uint8_t* to, Words lanes, int count = kLanes) {
#if defined(__AVX512BW__)
  _mm_mask_storeu_epi8(to, FirstLanes(count), _mm512_maskz_cvtepi32_epi8(0xFFFF, (__m512i)lanes));
#else
#if defined(__AVX2__)
  const auto gathered = (Words)_mm256_shuffle_epi8((__m256i)lanes, _mm256_set1_epi32(0x0C080400));
  const auto bytes = (LaneBytes)__builtin_shufflevector(gathered, gathered, 0, 4);
#elif defined(ORTOLAN_NEON)
  const uint16x4_t halves = vmovn_u32((uint32x4_t)lanes);
  const auto bytes = (LaneBytes)vget_lane_u32((uint32x2_t)vmovn_u16(vcombine_u16(halves, halves)), 0);
#elif defined(__wasm__)
  const auto gathered = (Words)wasm_i8x16_swizzle((v128_t)lanes, wasm_i32x4_const_splat(0x0C080400));
  const auto bytes = (LaneBytes)gathered[0];
#else
  const auto bytes = __builtin_convertvector(lanes, LaneBytes);
#endif
  if (count == kLanes) {
    __builtin_memcpy(to, &bytes, kLanes);
  } else {
    for (int lane = 0; lane < count; ++lane) to[lane] = bytes[lane];
  }
#endif
}

}  // namespace ortolan::ORTOLAN_ISA
