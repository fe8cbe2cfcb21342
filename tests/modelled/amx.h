#pragma once

// Stands in for kernels/simd/amx.h, with portable vectors so that it runs without AVX-512 too.

#include "kernels/simd/baseline.h"
#include "modelled/models.h"

namespace ortolan::ORTOLAN_ISA {

inline bool AcquireTiles() { return model::RequestTiles(); }
inline void LoadTileConfiguration(const void* from) { model::Ldtilecfg(from); }
inline void ReleaseTiles() { model::Tilerelease(); }

template <int kTile>
void ZeroTile() {
  model::Tilezero(kTile);
}

template <int kTile>
void LoadTile(const void* from, int64_t stride) {
  model::Tileloadd(kTile, from, stride);
}

template <int kTile>
void SaveTile(void* to, int64_t stride) {
  model::Tilestored(kTile, to, stride);
}

template <int kSums, int kA, int kB>
void MultiplyByteTiles() {
  model::Tdpbusd(kSums, kA, kB);
}

template <int kSums, int kA, int kB>
void MultiplyPairTiles() {
  model::Tdpbf16ps(kSums, kA, kB);
}

}  // namespace ortolan::ORTOLAN_ISA
