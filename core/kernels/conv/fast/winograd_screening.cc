#include "kernels/conv/fast/winograd_screening.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace ortolan {
namespace {

// What screening must know of a filter, gathered from its pieces.
class FilterSurvey {
 public:
  explicit FilterSurvey(const Filter& filter)
      : filter_(filter),
        largest_(filter.groups * filter.inputs),
        used_taps_(filter.groups * filter.outputs * filter.taps),
        has_long_fraction_(filter.groups) {
    filter.ForEachPiece([&](const FilterPiece& piece) {
      for (int64_t group = piece.outputs.begin / filter.outputs; group * filter.outputs < piece.outputs.end; ++group) {
        const IndexRange outputs = Within({group * filter.outputs, (group + 1) * filter.outputs}, piece.outputs);
        const FilterPiece own = {piece.WeightsOf(outputs.begin), outputs, piece.inputs, piece.taps};
        AddMagnitudes(own, group);
        AddExactness(own, group);
      }
    });
  }

  // Whether the direct method has exact results that a program may rely on: a group's weights are short binary
  // fractions, as those that count or subtract pixels are, or an output channel ignores some taps, as a causal or
  // shifting one does.
  bool HasExactResults() const {
    for (auto taps = used_taps_.begin(); taps != used_taps_.end(); taps += filter_.taps) {
      if (std::count(taps, taps + filter_.taps, 1) % filter_.taps != 0) return true;
    }
    return std::ranges::count(has_long_fraction_, 0) > 0;
  }

  // For each input channel, a multiple of its largest weight's magnitude. The factor of 2^24 makes a weighted input
  // overflow, and so be noticed, long before a product of transforms can. The floor of 2^-16 does the same for the
  // transform of a channel whose weights are tiny, and keeps any weighted input but zero from underflowing.
  std::vector<float> Gains() const {
    std::vector<float> gains(largest_.size());
    std::ranges::transform(largest_, gains.begin(),
                           [](int32_t bits) { return std::max(std::bit_cast<float>(bits), 0x1p-16F) * 0x1p24F; });
    return gains;
  }

 private:
  void AddMagnitudes(const FilterPiece& piece, int64_t group) {
    const int64_t depth = piece.depth();
    std::vector<int32_t> bits(depth);
    for (int64_t output = piece.outputs.begin; output < piece.outputs.end; ++output) {
      const float* weights = piece.WeightsOf(output);
      for (int64_t i = 0; i < depth; ++i) bits[i] = std::max(bits[i], std::bit_cast<int32_t>(weights[i]) & INT32_MAX);
    }
    int32_t* largest = &largest_[group * filter_.inputs + piece.inputs.begin];
    for (int64_t i = 0; i < depth; i += piece.taps, ++largest) {
      *largest = std::max(*largest, std::ranges::max(std::span(bits).subspan(i, piece.taps)));
    }
  }

  void AddExactness(const FilterPiece& piece, int64_t group) {
    for (int64_t output = piece.outputs.begin; output < piece.outputs.end; ++output) {
      const float* weights = piece.WeightsOf(output);
      for (int64_t tap = 0; tap < piece.taps; ++tap) {
        int64_t at = tap;
        while (at < piece.depth() && weights[at] == 0) at += piece.taps;
        if (at < piece.depth()) used_taps_[output * piece.taps + tap] = 1;
      }
    }
    const auto is_long = [](float weight) { return std::trunc(weight * 256) != weight * 256; };
    if (std::any_of(piece.weights, piece.WeightsOf(piece.outputs.end), is_long)) has_long_fraction_[group] = 1;
  }

  const Filter& filter_;
  // The largest magnitude of each input channel's weights. As bits, which have the order of the numbers, with NaN last.
  std::vector<int32_t> largest_;
  std::vector<uint8_t> used_taps_, has_long_fraction_;  // For each output and tap, and for each group.
};

}  // namespace

WinogradSections::WinogradSections(const FilterLayout& layout, int64_t pixels)
    : direct{.method = FilterLayout::kDirect,
             .groups = 1,
             .outputs = layout.outputs,
             .inputs = layout.inputs,
             .taps = layout.taps,
             .matrices = {layout.taps * layout.inputs, layout.outputs, Storage::kFloat32, layout.matrices.isa}},
      gains(pixels * layout.inputs),
      direct_at(layout.matrices.bytes()),
      gains_at(direct_at + direct.matrices.bytes()),
      end(gains_at + gains * kFloatBytes) {}

void WinogradSections::PackGains(const Filter& filter, std::byte* to) const {
  const std::vector<float> all = FilterSurvey(filter).Gains();
  for (int64_t group = 0; group < filter.groups; ++group) {
    auto* repeated = reinterpret_cast<float*>(to + group * end + gains_at);
    for (int64_t at = 0; at < gains; at += filter.inputs) {
      std::copy_n(&all[group * filter.inputs], filter.inputs, repeated + at);
    }
  }
}

bool MayTransform(const Filter& filter) {
  const FilterSurvey survey(filter);
  return !survey.HasExactResults() &&
         std::ranges::all_of(survey.Gains(), [](float gain) { return std::isfinite(gain); });
}

}  // namespace ortolan
