#pragma once

// Operators for continuous batching take the tokens of several sequences one after another, without padding. An input
// of cumulative lengths says where each starts: [0, 3, 8] stands for sequences of 3 and of 5 tokens.

#include <cstdint>
#include <vector>

#include "graph/attributes.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// For shape rules: the number of sequences that an input of cumulative lengths describes.
Dim SequenceCount(const Shapes& io, size_t input);

// Its elements. Throws unless they rise from 0 to `tokens`.
std::vector<int64_t> SequenceStarts(const Tensor& cumulative_lengths, int64_t tokens);

// For speculative decoding, such an operator can also report how the first tokens of each sequence changed its state.
// The attribute state_update_capacity is the most tokens for which it does, and the input capture_count has the number
// for each sequence.
int64_t CaptureCapacity(const Attributes& attributes);
void CheckCaptureCounts(const Shapes& io, size_t input, int64_t capacity, const Dim& sequences);

}  // namespace ortolan
