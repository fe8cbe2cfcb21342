#pragma once

// The vector that every *.isa.cc kernel is written over, for the instruction set being compiled. Arithmetic,
// comparisons and ?: come with the compiler's vector types; the header for each set adds what they lack.
//
// Code in *.isa.cc and simd/ is in namespace ortolan::ORTOLAN_ISA and calls no inline function or template from outside
// it, not even std::min: the linker keeps one copy of such a function, and might keep the AVX-512 one.

#include <cstdint>

#include "base/cpu/features.h"
#include ORTOLAN_ISA_HEADER

namespace ortolan::ORTOLAN_ISA {

// The features that the code being compiled may use.
inline constexpr Isa kIsa = Isa::ORTOLAN_ISA_FEATURES;
inline constexpr int kLanes = sizeof(Vec) / sizeof(float);

using IntVec = int32_t __attribute__((vector_size(sizeof(Vec))));

template <class T>
constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

inline Vec Splat(float value) { return value - Vec{}; }

inline Vec Load(const float* from) {
  Vec value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

inline void Store(float* to, Vec value) { __builtin_memcpy(to, &value, sizeof value); }

}  // namespace ortolan::ORTOLAN_ISA
