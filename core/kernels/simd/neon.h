#pragma once

#include <arm_neon.h>

#include "kernels/simd/unmasked.h"

#define ORTOLAN_NEON

namespace ortolan::ORTOLAN_ISA {

inline constexpr int kRegisters = 32;

inline Vec MultiplyAdd(Vec a, Vec b, Vec sum) { return vfmaq_f32(sum, a, b); }
inline Vec Sqrt(Vec x) { return vsqrtq_f32(x); }
inline Vec Min(Vec x, Vec bound) { return vminq_f32(x, bound); }
inline Vec Max(Vec x, Vec bound) { return vmaxq_f32(x, bound); }

}  // namespace ortolan::ORTOLAN_ISA
