#include "ops/generation/beams.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace ortolan {
namespace {

// The places of the `count` highest scores, highest first, and of equal ones the earlier first.
std::vector<int64_t> BestPlaces(std::span<const float> scores, int64_t count) {
  std::vector<int64_t> best;
  const auto score_at = [&](int64_t place) { return scores[place]; };
  for (int64_t place = 0; place < std::ssize(scores); ++place) {
    if (std::ssize(best) == count) {
      if (!(scores[place] > scores[best.back()])) continue;
      best.pop_back();
    }
    best.insert(std::ranges::upper_bound(best, scores[place], std::greater(), score_at), place);
  }
  return best;
}

}  // namespace

// All beams start as the same prompt. Only the first counts, or they would all choose the same token.
Beams::Beams(const BeamSettings& settings) : settings_(settings), open_(settings.width, {0, 0, -1e9F}) {
  open_.front().score = 0;
}

void Beams::Advance(std::span<const std::vector<int32_t>> sequences, std::span<const float> totals) {
  const int64_t width = settings_.width, vocabulary = std::ssize(totals) / width;
  open_.clear();
  // Each beam has one end token among the candidates, so twice the width always leaves enough that go on.
  const std::vector<int64_t> best = done_ ? std::vector<int64_t>() : BestPlaces(totals, 2 * width);
  for (int64_t rank = 0; rank < std::ssize(best) && std::ssize(open_) < width; ++rank) {
    const Beam beam = {static_cast<int32_t>(best[rank] / vocabulary), static_cast<int32_t>(best[rank] % vocabulary),
                       totals[best[rank]]};
    if (beam.token != settings_.end_token) {
      open_.push_back(beam);
    } else if (rank < width) {
      Add(sequences[beam.parent], beam.score);
    }
  }
  while (std::ssize(open_) < width) {
    open_.push_back({static_cast<int32_t>(open_.size()), static_cast<int32_t>(settings_.pad_token), 0});
  }
  if (done_ || std::ssize(finished_) < width) return;
  done_ = settings_.early_stopping || finished_.back().score >= Normalized(totals[best[0]], sequences[0].size());
}

const std::vector<Hypothesis>& Beams::Finish(std::span<const std::vector<int32_t>> sequences) {
  for (size_t beam = 0; !done_ && beam < open_.size(); ++beam) Add(sequences[beam], open_[beam].score);
  return finished_;
}

float Beams::Normalized(float score, size_t length) const {
  return score / std::pow(static_cast<float>(length), settings_.length_penalty);
}

void Beams::Add(const std::vector<int32_t>& tokens, float score) {
  score = Normalized(score, tokens.size());
  finished_.insert(std::ranges::upper_bound(finished_, score, std::greater(), &Hypothesis::score), {tokens, score});
  if (std::ssize(finished_) > settings_.width) finished_.pop_back();
}

}  // namespace ortolan
