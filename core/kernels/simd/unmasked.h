#pragma once

// Partial loads and stores for instruction sets that have no masks.

namespace ortolan::ORTOLAN_ISA {

using Vec = float __attribute__((vector_size(16)));

inline Vec LoadFirst(const float* from, int count) {
  Vec value{};
  for (int lane = 0; lane < 4; ++lane) {
    if (lane < count) value[lane] = from[lane];
  }
  return value;
}

inline void StoreFirst(float* to, Vec value, int count) {
  for (int lane = 0; lane < 4; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
}

}  // namespace ortolan::ORTOLAN_ISA
