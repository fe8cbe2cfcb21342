#include "kernels/conv/fast/methods.h"

#include "kernels/conv/fast/winograd_screening.h"

namespace ortolan {

std::optional<FilterLayout> ChooseFastLayout(const Filter& filter, const Window& window, Isa isa,
                                             FilterPrecision precision, double plain_cycles) {
  if (const auto winograd = precision.plain ? std::nullopt : ChooseWinograd(filter, window, isa, precision)) {
    return winograd;
  }
  // These need float32, where bfloat16 can make the direct method twice as fast.
  const bool rounds = precision.precision == Precision::kBfloat16 && filter.size() >= kFewestNarrowWeights;
  const bool doubles = rounds && MultipliesPairs(isa) && !SuitsDepthwise(filter, isa);
  double cycles = 0.9 * plain_cycles / (doubles ? 2 : 1);
  std::optional<FilterLayout> best;
  const auto take = [&](const Candidate& candidate) {
    best = candidate.layout;
    cycles = candidate.cycles;
  };
  const auto planar = rounds ? std::nullopt : PlanarCandidate(filter, window, isa);
  if (planar && planar->cycles < cycles) take(*planar);
  for (const int axis : {2, 1}) {
    const auto line = precision.plain ? std::nullopt : LineWinogradCandidate(filter, window, axis, isa, precision);
    if (line && line->cycles < 0.9 * cycles && MayTransform(filter)) take(*line);
  }
  return best;
}

const ConvolutionMethod& FastMethodOf(const FilterLayout& layout) {
  if (layout.method == FilterLayout::kPlanar) return kPlanarConvolution;
  return layout.method == FilterLayout::kLineWinograd ? kLineWinogradConvolution : kWinogradConvolution;
}

}  // namespace ortolan
