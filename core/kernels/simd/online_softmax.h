#pragma once

// The arithmetic that attention's kernels share.

#include "kernels/simd/math.h"

namespace ortolan::ORTOLAN_ISA {

// The subtraction comes before the change of base, so that masks as low as the lowest float stay finite. A running
// maximum starts at kLowest, which gives a score of minus infinity the weight 0 even where no other score is higher.
[[gnu::always_inline]] inline Vec Weight(Vec score, Vec maximum) { return FlushedExp2((score - maximum) * kLog2E); }

inline Vec SoftCap(Vec score, float cap) { return cap * Tanh(score / cap); }

inline Vec DivideBySum(Vec output, Vec sum, Vec inverse, bool zero_when_all_masked) {
  return zero_when_all_masked ? (sum == 0 ? Vec{} : output * inverse) : output * inverse;
}

// The first `count` of some floats that are `stride` apart.
[[gnu::always_inline]] inline Vec LoadStrided(const float* from, int64_t stride, int count) {
  if (stride == 1) [[likely]] {
    return count == kLanes ? Load(from) : LoadFirst(from, count);
  }
  Vec value{};
#pragma GCC unroll 1
  for (int lane = 0; lane < count; ++lane) value[lane] = from[lane * stride];
  return value;
}

inline int LanesLeft(int64_t count, int64_t at) { return static_cast<int>(Min<int64_t>(kLanes, count - at)); }

constexpr int64_t WholeVectors(int64_t count) { return (count + kLanes - 1) / kLanes * kLanes; }

// Asks for the rows of a matrix a little at a time, ahead of their use. The processor's own prefetchers lose track
// of rows that lie a page or more apart, and idle while a kernel rereads what it has.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const float* first_row, int64_t rows, int64_t stride, int64_t columns, int64_t steps)
      : next_(first_row), left_(rows), stride_(stride), columns_(columns), rows_per_step_((rows + steps - 1) / steps) {}

  void Step() {
    for (int64_t row = Min(rows_per_step_, left_); row > 0; --row, --left_, next_ += stride_) {
      for (int64_t column = 0; column < columns_; column += 16) __builtin_prefetch(next_ + column, 0, 2);
    }
  }

 private:
  const float* next_ = nullptr;
  int64_t left_ = 0, stride_ = 0, columns_ = 0, rows_per_step_ = 0;
};

}  // namespace ortolan::ORTOLAN_ISA
