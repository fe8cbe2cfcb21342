#include "kernels/byte_hazard_kernels.h"

#include "kernels/simd/bytes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kMarkedWords = ByteHazardKernels::kMarkedWords;
static_assert(kStepWords == 1 || kLanes == kMarkedWords);

unsigned HazardsAmong(Words inputs, const int32_t* safe_norms) {
  const Words summed = BySharedSum(inputs), even = summed & 0x00FF00FF, odd = summed >> 8 & 0x00FF00FF;
  const Words norms = MultiplyPairs(even, even) + MultiplyPairs(odd, odd);
  const unsigned words = LaneBits((IntVec)norms > (IntVec)LoadWords(safe_norms));
  return (words | words >> 1) & 0x55;
}

int64_t Mark(const BytePanel& shared_band, const int32_t* safe_norms, uint8_t* marks) {
  const BytePanel band = shared_band;
  uint8_t* end = marks;
  for (int64_t row = 0; row < band.row_count; ++row) {
    for (int64_t run = 0; run < band.run_count; ++run) {
      const auto* x = reinterpret_cast<const float*>(band.x + band.rows[row] + band.runs[run]);
      const int32_t* norms = safe_norms + run * band.run_words;
      int64_t word = 0;
      for (; word + kLanes <= band.run_words; word += kLanes) *end++ = HazardsAmong(LoadWords(x + word), norms + word);
      if (const auto left = static_cast<int>(band.run_words - word)) {
        *end++ = HazardsAmong((Words)LoadFirst(x + word, left), norms + word);
      }
    }
  }
  while ((end - marks) % 8 != 0) *end++ = 0;
  int64_t count = 0;
  for (; marks != end; marks += 8) count += __builtin_popcountll(LoadBits(marks));
  return count;
}

void MendStep(const uint8_t* x, const uint32_t* weights, int vectors, uint32_t* sums) {
  Words values[kStepWords], factors[kStepWords];
  ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) values[word] = SplatWord(x + 4 * word);
  for (int v = 0; v < vectors; ++v, sums += kLanes) {
    Words sum = LoadWords(sums);
    ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) {
      factors[word] = LoadWords(weights + (word * vectors + v) * kLanes);
      sum = DotStep<1>(sum, values + word, factors + word);
    }
    StoreWords(sums, sum - DotStep<kStepWords>(Words{}, values, factors));
  }
}

void Mend(const BytePanel& shared_panel, const uint8_t* marks, int64_t sum_stride) {
  const BytePanel panel = shared_panel;
  const int64_t run_bits = (panel.run_words + kMarkedWords - 1) / kMarkedWords * kMarkedWords;
  const int64_t row_bits = panel.run_count * run_bits;
  int64_t row = 0;
  for (int64_t first = 0; first < panel.row_count * row_bits; first += 64) {
    for (uint64_t bits = LoadBits(marks + first / 8); bits != 0; bits &= bits - 1) {
      const int64_t bit = first + __builtin_ctzll(bits);
      if (bit >= (row + 1) * row_bits) row = bit / row_bits;
      const int64_t place = bit - row * row_bits, run = place < run_bits ? 0 : place / run_bits;
      const int64_t word = place - run * run_bits;
      MendStep(panel.x + panel.rows[row] + panel.runs[run] + 4 * word,
               panel.weights + (run * panel.run_words + word) * panel.vectors * kLanes, panel.vectors,
               panel.sums + row * sum_stride);
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ByteHazardKernels& CompiledFor<ByteHazardKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr ByteHazardKernels kFamily = kStepWords > 1 ? ByteHazardKernels{Mark, Mend} : ByteHazardKernels{};
  return kFamily;
}

}  // namespace ortolan
