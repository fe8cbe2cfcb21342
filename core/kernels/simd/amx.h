#pragma once

// AVX-512 with AMX, whose eight tile registers each hold 16 rows of 16 words here. The tests replace this header by a
// scalar model. These are in assembly since gcc's intrinsics do not say which memory they read.

#include <cstdint>

#include "base/os/os.h"
#include "kernels/simd/avx512.h"

namespace ortolan::ORTOLAN_ISA {

inline bool AcquireTiles() { return os::RequestAmxTiles(); }

// Takes the 64 bytes that describe the tiles. Every other instruction faults until this has run on the thread.
inline void LoadTileConfiguration(const void* from) { asm volatile("ldtilecfg (%0)" : : "r"(from) : "memory"); }
inline void ReleaseTiles() { asm volatile("tilerelease"); }

template <int kTile>
[[gnu::always_inline]] inline void ZeroTile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}

// Strides are in bytes.
template <int kTile>
[[gnu::always_inline]] inline void LoadTile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
[[gnu::always_inline]] inline void SaveTile(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

// sums[m][n] += a[m][k] b[k][n] over all k. The product of two words is the dot product of four unsigned bytes of `a`
// and four signed ones of `b`, or of two bfloat16 of each.
template <int kSums, int kA, int kB>
[[gnu::always_inline]] inline void MultiplyByteTiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}

template <int kSums, int kA, int kB>
[[gnu::always_inline]] inline void MultiplyPairTiles() {
  asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
}

}  // namespace ortolan::ORTOLAN_ISA
