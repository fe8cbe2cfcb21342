#pragma once

// How Lean Attention (arXiv 2405.10480) divides long contexts among workers and merges what they find. It knows
// nothing of threads or instruction sets, so that any provider can use it.

#include <cstdint>
#include <span>

#include "base/small_vector.h"

namespace ortolan {

// A task is some queries and the tiles of keys that they see. The tiles of all tasks form one list, and each worker
// gets an equal run of it, so the number of heads does not matter.
class LeanDivision {
 public:
  // What one worker does for one task.
  struct Part {
    int64_t task, first_tile, end_tile;
    // A task that was divided has consecutive slots for its partial results, and `slot` is this part's own.
    int64_t slot, first_slot, slots;

    bool whole() const { return slots == 0; }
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

// One query's result over some of the keys is its output, not yet divided by the sum of the weights, followed by the
// largest score (at least the lowest finite float) and by that sum, where a weight is exp(score - largest).
inline constexpr int64_t kPartialMaximum = 0, kPartialSum = 1, kPartialExtras = 2;

// Merges `count` such results that are `stride` apart. It does so in order, so the bits do not depend on timing.
void MergePartials(const float* partials, int64_t count, int64_t stride, int64_t value_size, bool zero_when_all_masked,
                   float* output);

}  // namespace ortolan
