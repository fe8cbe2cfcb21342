#include "ops/attention/packed_sequences.h"

#include <algorithm>

#include "base/error.h"
#include "ops/nn/images.h"
#include "tensor/convert.h"

namespace ortolan {

Dim SequenceCount(const Shapes& io, size_t input) {
  const Dim& count = io.Shape(input, 1)[0];
  Require(IsInteger(io.Type(input)) && MayBeAtLeast(count, 1),
          "the cumulative lengths must be integers that start with 0, got {}", io.In(input));
  return count - 1;
}

std::vector<int64_t> SequenceStarts(const Tensor& cumulative_lengths, int64_t tokens) {
  std::vector<int64_t> starts = ToIntegers(cumulative_lengths);
  Require(starts.front() == 0 && starts.back() == tokens && std::ranges::is_sorted(starts),
          "the cumulative lengths must rise from 0 to the number of tokens, {}", tokens);
  return starts;
}

int64_t CaptureCapacity(const Attributes& attributes) {
  const int64_t capacity = attributes.Int("state_update_capacity", 0);
  Require(capacity >= 0 && capacity <= 8, "state_update_capacity must be from 0 to 8, got {}", capacity);
  return capacity;
}

void CheckCaptureCounts(const Shapes& io, size_t input, int64_t capacity, const Dim& sequences) {
  Require(io.Has(input) == (capacity > 0), "capture_count must be given if state_update_capacity is, and only then");
  RequireShape(io, input, "capture_count", {sequences});
}

}  // namespace ortolan
