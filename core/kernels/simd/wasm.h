#pragma once

#include <wasm_simd128.h>

#include "kernels/simd/unmasked.h"

// WebAssembly's SIMD128. An engine refuses a whole module for one instruction that it lacks, so relaxed SIMD is a build
// of its own and not a table. It is used only where engines agree up to rounding: for a multiply-add, which may or may
// not be fused, and for dot products whose second operand is below 128.
namespace ortolan::ORTOLAN_ISA {

// As many as x86 has, since a module cannot know which processor it is on.
inline constexpr int kRegisters = 16;

// Makes the compiler compute a value here. It takes WebAssembly to have any number of registers, and would otherwise
// load all the operands of a tile before it multiplies any, so that the engine spills them.
template <class Vector>
[[gnu::always_inline]] inline Vector InOrder(Vector value) {
  asm volatile("" : "+r"(value));
  return value;
}

inline Vec MultiplyAdd(Vec a, Vec b, Vec sum) {
#if defined(__wasm_relaxed_simd__)
  return InOrder<Vec>(__builtin_wasm_relaxed_madd_f32x4(a, b, sum));
#else
  return InOrder(a * b + sum);
#endif
}

inline Vec Sqrt(Vec x) { return __builtin_wasm_sqrt_f32x4(x); }
inline Vec Min(Vec x, Vec bound) { return __builtin_wasm_pmin_f32x4(x, bound); }
inline Vec Max(Vec x, Vec bound) { return __builtin_wasm_pmax_f32x4(x, bound); }

// Hides from the compiler how a loop's pointers advance. It would otherwise derive each address by an addition of its
// own, where a constant offset is free.
[[gnu::always_inline]] inline void KeepApart(const auto*&... pointers) {
  ([](auto*& pointer) { asm("" : "+r"(pointer)); }(pointers), ...);
}

}  // namespace ortolan::ORTOLAN_ISA
