#pragma once

// AVX2 with the int8 dot product in its VEX encoding, which processors without AVX-512 have from Alder Lake on.

#include "kernels/simd/avx2.h"

#define ORTOLAN_AVX_VNNI

namespace ortolan::ORTOLAN_ISA {

// The one instruction that this set adds. The tests replace this header by a scalar model of it.
template <class Words>
[[gnu::always_inline]] inline Words Vpdpbusd(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  return sum;
}

}  // namespace ortolan::ORTOLAN_ISA
