#pragma once

// Conversions between floats and the levels of quantised 8-bit tensors.

#include "kernels/elementwise/int8_element_kernels.h"
#include "kernels/simd/bytes.h"

namespace ortolan::ORTOLAN_ISA {

// NaN gives the lower bound.
[[gnu::always_inline]] inline Vec Saturated(Vec x, const Requantization& to) {
#if defined(__x86_64__)
  // With a NaN, x86 gives the operand that Max calls `x`.
  if constexpr (Has(kIsa, Isa::kAvx2)) return Min(Max(Splat(to.low), x), Splat(to.high));
#endif
  return Min(x > to.low ? x : to.low, Splat(to.high));
}

// In the lowest byte of each lane.
[[gnu::always_inline]] inline Words Requantized(Vec x, const Requantization& to) {
  return (Words)(Saturated(x, to) + kIntegerMaker) + to.zero;
}

[[gnu::always_inline]] inline Vec Dequantized(const uint8_t* from, const Dequantization& by, int lanes = kLanes) {
  return ToFloats((LoadBytes(from, lanes) ^ by.flip) - by.zero) * by.factor;
}

// Calls body(first element, lanes that exist) for each vector of a run.
template <class Body>
[[gnu::always_inline]] inline void ForEachVector(int64_t count, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(at, kLanes);
  if (at < count) body(at, static_cast<int>(count - at));
}

}  // namespace ortolan::ORTOLAN_ISA
