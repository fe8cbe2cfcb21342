#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace ortolan {

struct BeamSettings {
  int64_t width;
  int64_t end_token, pad_token;
  float length_penalty;
  bool early_stopping;  // Stop at `width` finished hypotheses, even if an open beam could still beat one.
};

struct Hypothesis {
  std::vector<int32_t> tokens;  // Without the end token.
  float score;                  // The sum of log-probabilities, over length ^ length_penalty.
};

// Beam search for one entry of a batch. It knows nothing of the other entries, so they cannot change its result.
class Beams {
 public:
  struct Beam {
    int32_t parent, token;
    float score;  // The sum of log-probabilities.
  };

  explicit Beams(const BeamSettings& settings);

  std::span<const Beam> open() const { return open_; }
  bool done() const { return done_; }

  // Extends the open beams, whose tokens are `sequences`. `totals` [width, vocabulary] has the score that each would
  // have after each token. Once the search is done, the beams are extended by padding.
  void Advance(std::span<const std::vector<int32_t>> sequences, std::span<const float> totals);

  // The best `width` hypotheses, best first.
  const std::vector<Hypothesis>& Finish(std::span<const std::vector<int32_t>> sequences);

 private:
  float Normalized(float score, size_t length) const;
  void Add(const std::vector<int32_t>& tokens, float score);

  BeamSettings settings_;
  std::vector<Beam> open_;
  std::vector<Hypothesis> finished_;
  bool done_ = false;
};

}  // namespace ortolan
