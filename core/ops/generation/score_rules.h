#pragma once

// What is done to the scores of the next token before one is chosen: the "logits processors" of Hugging Face.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include "tensor/tensor.h"

namespace ortolan {

// Whisper's special tokens. Every token from `first_timestamp` on is a timestamp.
struct TimestampTokens {
  int64_t start_of_transcript, translate, transcribe, start_of_lm, no_timestamps, first_timestamp;
};

struct ScoreRules {
  int64_t end_token = -1;
  int64_t min_length = 0;
  int64_t no_repeat_ngram_size = 0;
  float repetition_penalty = 1;
  float temperature = 1;
  float presence_penalty = 0;
  // Each is int32, or no tensor. The first is [vocabulary], and the others are [batch, vocabulary].
  Tensor vocabulary_mask, first_step_mask, presence_mask;
  std::optional<TimestampTokens> timestamps;

  // Throws unless the rules fit these sizes.
  void Check(int64_t batch, int64_t vocabulary) const;

  // For one sequence of entry `entry` of the batch. A token that is ruled out gets the lowest finite float.
  void Apply(std::span<float> scores, std::span<const int32_t> sequence, int64_t entry, bool is_first_step) const;
};

// Calls `block` with each token that would repeat an n-gram of `sequence` if it came next.
template <class Token, class Block>
void ForEachRepeat(std::span<const Token> sequence, int64_t n, const Block& block) {
  for (int64_t start = 0; n > 0 && start + n <= std::ssize(sequence); ++start) {
    if (std::ranges::equal(sequence.subspan(start, n - 1), sequence.last(n - 1))) block(sequence[start + n - 1]);
  }
}

}  // namespace ortolan
