#pragma once

#include <cstdint>

#include "base/error.h"

namespace ortolan {

// Checked arithmetic, which throws on overflow. Use it for sizes that come from a model or a caller.
inline int64_t CheckedAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  Require(!__builtin_add_overflow(a, b, &sum), "a size is too large: {} + {} overflows", a, b);
  return sum;
}

inline int64_t CheckedMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  Require(!__builtin_mul_overflow(a, b, &product), "a size is too large: {} * {} overflows", a, b);
  return product;
}

// These two take a count that is not negative and a positive step.
constexpr int64_t CeilDivide(int64_t count, int64_t step) { return count / step + (count % step != 0); }
constexpr int64_t RoundUp(int64_t count, int64_t step) { return CeilDivide(count, step) * step; }

}  // namespace ortolan
