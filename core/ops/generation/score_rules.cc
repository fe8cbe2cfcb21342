#include "ops/generation/score_rules.h"

#include <cmath>
#include <limits>
#include <vector>

#include "base/error.h"

namespace ortolan {
namespace {

constexpr float kRuledOut = std::numeric_limits<float>::lowest();

// Whisper's first timestamp is at most one second, in steps of 20 ms.
constexpr int64_t kLatestFirstTimestamp = 50;

// Rules out the tokens from `begin` to `end` - 1, as far as the vocabulary has them.
void RuleOut(std::span<float> scores, int64_t begin, int64_t end) {
  for (int64_t token = std::max<int64_t>(begin, 0); token < std::min<int64_t>(end, std::ssize(scores)); ++token) {
    scores[token] = kRuledOut;
  }
}

void RuleOut(std::span<float> scores, int64_t token) { RuleOut(scores, token, token + 1); }

void ApplyMask(std::span<float> scores, const int32_t* mask) {
  for (size_t token = 0; token < scores.size(); ++token) scores[token] = mask[token] != 0 ? scores[token] : kRuledOut;
}

// Timestamps come in pairs, never decrease, and are preferred where together they are likelier than any other token.
void ApplyTimestampRules(std::span<float> scores, std::span<const int32_t> sequence, const TimestampTokens& tokens,
                         int64_t end_token) {
  const int64_t first = tokens.first_timestamp, length = std::ssize(sequence);
  const auto is_timestamp = [&](int32_t token) { return token >= first; };
  const bool has_begun = std::ranges::any_of(sequence.first(length - 1), is_timestamp);
  RuleOut(scores, tokens.no_timestamps);
  RuleOut(scores, tokens.start_of_lm);
  if (has_begun) {
    for (const int64_t token : {tokens.start_of_transcript, tokens.translate, tokens.transcribe})
      RuleOut(scores, token);
  } else {
    RuleOut(scores, first + kLatestFirstTimestamp + 1, INT64_MAX);
  }

  const bool is_unpaired = is_timestamp(sequence.back()) && has_begun && !is_timestamp(sequence[length - 2]);
  if (is_unpaired) {
    RuleOut(scores, 0, end_token);
  } else if (is_timestamp(sequence.back())) {
    RuleOut(scores, first, INT64_MAX);
  }
  if (const auto last = std::find_if(sequence.rbegin(), sequence.rend(), is_timestamp); last != sequence.rend()) {
    RuleOut(scores, first, int64_t{*last} + (is_unpaired ? 0 : 1));
  }

  const float best = std::ranges::max(scores.subspan(first));
  float sum = 0;
  for (const float score : scores.subspan(first)) sum += score > kRuledOut ? std::exp(score - best) : 0;
  if (sum > 0 && best + std::log(sum) > std::ranges::max(scores.first(first))) RuleOut(scores, 0, first);
}

}  // namespace

void ScoreRules::Check(int64_t batch, int64_t vocabulary) const {
  Require(repetition_penalty > 0, "repetition_penalty must be positive, got {}", repetition_penalty);
  const auto check = [](const Tensor& mask, std::string_view name, const Shape& shape) {
    Require(!mask || (mask.type() == DataType::kInt32 && mask.shape() == shape), "{} must be int32{}, got {}", name,
            shape, mask);
  };
  check(vocabulary_mask, "vocab_mask", {vocabulary});
  check(first_step_mask, "prefix_vocab_mask", {batch, vocabulary});
  check(presence_mask, "presence_mask", {batch, vocabulary});
  Require(!timestamps || (timestamps->first_timestamp > 0 && timestamps->first_timestamp < vocabulary),
          "beginning_timestamp_token_id must lie within the vocabulary of {}", vocabulary);
}

void ScoreRules::Apply(std::span<float> scores, std::span<const int32_t> sequence, int64_t entry,
                       bool is_first_step) const {
  const int64_t vocabulary = std::ssize(scores);
  if (repetition_penalty != 1) {
    std::vector<bool> seen(vocabulary);
    for (const int32_t token : sequence) {
      if (token < 0 || token >= vocabulary || seen[token]) continue;
      seen[token] = true;
      scores[token] = scores[token] < 0 ? scores[token] * repetition_penalty : scores[token] / repetition_penalty;
    }
  }
  ForEachRepeat(sequence, no_repeat_ngram_size, [&](int32_t token) { RuleOut(scores, token); });
  if (vocabulary_mask) ApplyMask(scores, vocabulary_mask.data<int32_t>());
  if (first_step_mask && is_first_step) ApplyMask(scores, first_step_mask.data<int32_t>() + entry * vocabulary);
  if (std::ssize(sequence) < min_length) RuleOut(scores, end_token);
  if (temperature > 0 && temperature != 1) {
    for (float& score : scores) score /= temperature;
  }
  if (presence_mask) {
    const int32_t* presence = presence_mask.data<int32_t>() + entry * vocabulary;
    for (float& score : scores) score -= static_cast<float>(*presence++) * presence_penalty;
  }
  if (timestamps) ApplyTimestampRules(scores, sequence, *timestamps, end_token);
}

}  // namespace ortolan
