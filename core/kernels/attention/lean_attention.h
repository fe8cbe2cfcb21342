#pragma once

// How Lean Attention (arXiv 2405.10480) divides long contexts among workers and merges their partial results. It does
// not depend on threads or instruction sets, so any provider can use it.

#include <cmath>
#include <cstdint>
#include <span>

#include "base/small_vector.h"

#ifdef __CUDACC__
#define ORTOLAN_ON_ANY_DEVICE __host__ __device__
#else
#define ORTOLAN_ON_ANY_DEVICE
#endif

namespace ortolan {

// A task is some queries and the tiles of keys that they see. The tiles of all tasks form one list, and each worker
// gets an equal share of it, however many heads there are. For tasks of 5, 1 and 3 tiles, and three workers:
//
//    task      0 0 0 0 0 1 2 2 2
//    worker    0 0 0 1 1 1 2 2 2
//    slot      0 0 0 1 1 - - - -      Only task 0 is divided, so only it has partial results to merge.
class LeanDivision {
 public:
  // What one worker does for one task.
  struct Part {
    int64_t task, first_tile, end_tile;
    // A task that was divided has consecutive slots for its partial results, and `slot` is this part's own.
    int64_t slot, first_slot, slots;

    ORTOLAN_ON_ANY_DEVICE bool whole() const { return slots == 0; }
  };

  // Every task has at least one tile, and there are at least as many tiles as workers.
  LeanDivision(std::span<const int64_t> tiles_of_tasks, int64_t workers);

  std::span<const Part> PartsOf(int64_t worker) const {
    return {parts_.data() + first_parts_[worker], parts_.data() + first_parts_[worker + 1]};
  }
  int64_t slots() const { return slots_; }

 private:
  SmallVector<Part, 16> parts_;
  SmallVector<int64_t, 16> first_parts_;
  int64_t slots_ = 0;
};

// The layout of a partial result, which is one query's attention over some of the keys:
//
//    [ sum of weight * value, value_size floats | largest score | sum of the weights ]
//
// A weight is exp(score - largest score), and the largest score is at least the lowest finite float.
inline constexpr int64_t kPartialMaximum = 0, kPartialSum = 1, kPartialExtras = 2;

// Merges `count` partial results that are `stride` apart. They are added in order, so the result does not depend on
// timing.
template <class Float>
class Partials {
 public:
  ORTOLAN_ON_ANY_DEVICE Partials(Float* first, int64_t count, int64_t stride, int64_t value_size)
      : first_(first), count_(count), stride_(stride), extras_(value_size), maximum_(Maximum(0)) {
    for (int64_t part = 1; part < count; ++part) maximum_ = fmaxf(maximum_, Maximum(part));
    sum_ = Total(extras_ + kPartialSum);
  }

  ORTOLAN_ON_ANY_DEVICE float maximum() const { return maximum_; }
  ORTOLAN_ON_ANY_DEVICE float sum() const { return sum_; }
  ORTOLAN_ON_ANY_DEVICE float Weight(int64_t part) const { return expf(Maximum(part) - maximum_); }

  // One element of the merged output, not yet divided by the sum.
  ORTOLAN_ON_ANY_DEVICE float Total(int64_t column) const {
    float total = 0;
    for (int64_t part = 0; part < count_; ++part) total += Weight(part) * first_[part * stride_ + column];
    return total;
  }

 private:
  ORTOLAN_ON_ANY_DEVICE float Maximum(int64_t part) const { return first_[part * stride_ + extras_ + kPartialMaximum]; }

  Float* first_;
  int64_t count_, stride_, extras_;
  float maximum_, sum_ = 0;
};

}  // namespace ortolan
