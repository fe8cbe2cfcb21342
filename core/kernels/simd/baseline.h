#pragma once

#include "kernels/simd/unmasked.h"

// Portable 128-bit vectors, which the compiler turns into SSE2 on x86-64.
namespace ortolan::ORTOLAN_ISA {

inline constexpr int kRegisters = 16;

inline Vec MultiplyAdd(Vec a, Vec b, Vec sum) { return a * b + sum; }
inline Vec Min(Vec x, Vec bound) { return bound < x ? bound : x; }
inline Vec Max(Vec x, Vec bound) { return bound > x ? bound : x; }

inline Vec Sqrt(Vec x) {
  return Vec{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]), __builtin_sqrtf(x[3])};
}

}  // namespace ortolan::ORTOLAN_ISA
