#pragma once

// Scalar models of AVX-VNNI and AMX, written from the operation of each instruction in Intel's manual. Where the
// hardware would fault, they abort.
//
// With ORTOLAN_MODELS=wrong they miscount, and with ORTOLAN_MODELS=refused the system denies the tiles. The kernels
// must then stand down, so that every test still passes.

#include <cstdint>

namespace ortolan::model {

void Vpdpbusd(void* sums, const void* a, const void* b, int lanes);

bool RequestTiles();
void Ldtilecfg(const void* from);
void Tilerelease();
void Tilezero(int tile);
void Tileloadd(int tile, const void* from, int64_t stride);
void Tilestored(int tile, void* to, int64_t stride);
void Tdpbusd(int sums, int a, int b);
void Tdpbf16ps(int sums, int a, int b);

}  // namespace ortolan::model
