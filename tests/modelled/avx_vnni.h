#pragma once

// Stands in for kernels/simd/avx_vnni.h.

#include "kernels/simd/avx2.h"
#include "modelled/models.h"

#define ORTOLAN_AVX_VNNI

namespace ortolan::ORTOLAN_ISA {

template <class Words>
[[gnu::noinline]] Words Vpdpbusd(Words sum, Words a, Words b) {
  model::Vpdpbusd(&sum, &a, &b, sizeof(Words) / 4);
  return sum;
}

}  // namespace ortolan::ORTOLAN_ISA
