#include "ops/generation/nucleus.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "kernels/norm/normalize.h"

namespace ortolan {
namespace {

// Park and Miller's "minimal standard" generator.
constexpr uint64_t kLehmerModulus = 2147483647, kLehmerMultiplier = 16807;

}  // namespace

Nucleus::Nucleus(const Attributes& attributes)
    : top_p(attributes.Float("top_p", 0)),
      filter_value(attributes.Float("filter_value", -1e20F)),
      min_tokens(attributes.Int("min_tokens_to_keep", 0)),
      from_the_top(attributes.Flag("custom")) {}

void Nucleus::Filter(std::span<float> logits) const {
  const int64_t count = std::ssize(logits);
  std::vector<float> probabilities(count);
  Softmax(Context(), {logits.data(), probabilities.data(), 1, count, 1});
  std::vector<int32_t> rising(count);
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::stable_sort(rising, [&](int32_t a, int32_t b) { return std::strong_order(logits[a], logits[b]) < 0; });
  float sum = 0;
  if (from_the_top) {
    for (int64_t rank = count - 1; rank > 0; --rank) {
      sum += probabilities[rising[rank]];
      if (sum > top_p) logits[rising[rank - 1]] = filter_value;
    }
    return;
  }
  for (int64_t rank = 0; rank < count - std::max<int64_t>(min_tokens, 0); ++rank) {
    sum += probabilities[rising[rank]];
    if (sum <= 1 - top_p) logits[rising[rank]] = filter_value;
  }
}

TokenSampler::TokenSampler(int64_t seed)
    : state_(std::max<uint64_t>(static_cast<uint64_t>(seed) % kLehmerModulus, 1)) {}

// Two draws are the two digits of a fraction.
double TokenSampler::Uniform() {
  constexpr double kBase = kLehmerModulus - 1;
  const auto digit = [&] { return static_cast<double>((state_ = state_ * kLehmerMultiplier % kLehmerModulus) - 1); };
  const double low = digit();
  return (low + digit() * kBase) / (kBase * kBase);
}

int32_t TokenSampler::Draw(std::span<const float> logits) {
  double best = std::numeric_limits<float>::lowest(), sum = 0;
  for (const float logit : logits) best = std::isfinite(logit) ? std::max<double>(best, logit) : best;
  std::vector<double> cumulative;
  for (const float logit : logits) cumulative.push_back(sum += std::isfinite(logit) ? std::exp(logit - best) : 0);
  return static_cast<int32_t>(std::upper_bound(cumulative.begin(), cumulative.end() - 1, Uniform() * sum) -
                              cumulative.begin());
}

}  // namespace ortolan
