#pragma once

#include <cstdint>
#include <span>

#include "graph/attributes.h"

namespace ortolan {

// Nucleus (top-p) sampling: only the likeliest tokens whose probabilities add up to `top_p` can be drawn.
struct Nucleus {
  float top_p, filter_value;
  int64_t min_tokens;
  bool from_the_top;  // Sum the probabilities from the likeliest token down, and not from the least likely up.

  explicit Nucleus(const Attributes& attributes);

  // Gives `filter_value` to the tokens outside the nucleus.
  void Filter(std::span<float> logits) const;
};

// Draws tokens with the numbers that onnxruntime has on Linux, so that a seed gives the same text on both.
class TokenSampler {
 public:
  explicit TokenSampler(int64_t seed);

  int32_t Draw(std::span<const float> logits);

 private:
  double Uniform();

  uint64_t state_;
};

}  // namespace ortolan
