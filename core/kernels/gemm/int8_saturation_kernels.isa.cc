#include "kernels/gemm/int8_saturation_kernels.h"

#include "kernels/simd/bytes.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using Marks = uint64_t __attribute__((vector_size(sizeof(Vec))));

void Mark(const Int8Panel& shared_band, const int32_t* safe_norms, uint64_t* marks) {
  const Int8Panel band = shared_band;
  for (int64_t run = 0; run < band.run_count; ++run, safe_norms += band.run_words, marks += band.run_words / 2) {
    for (int64_t row = 0; row < band.row_count; ++row) {
      const auto* x = reinterpret_cast<const float*>(band.x + band.rows[row] + band.runs[run]);
      const Marks bit = Marks{} + (uint64_t{1} << row);
      ForEachPiece(band.run_words, [&](auto piece) {
        const Words inputs = BySharedSum((Words)piece.Read(x));
        const Words even = inputs & 0x00FF00FF, odd = inputs >> 8 & 0x00FF00FF;
        const Words norms = MultiplyPairs(even, even) + MultiplyPairs(odd, odd);
        const auto unsafe = (Marks)((IntVec)norms > (IntVec)LoadWords(safe_norms + piece.at));
        StoreWords(marks + piece.at / 2, LoadWords(marks + piece.at / 2) | (Words)(unsafe != 0 ? bit : 0));
      });
    }
  }
}

// For one vector of columns, whose words are `width` apart.
void MendStep(const uint8_t* x, const int64_t* starts, uint64_t rows, const uint32_t* weights, int64_t width,
              uint32_t* sums, int64_t sum_stride) {
  Words values[kStepWords], factors[kStepWords];
  ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) factors[word] = LoadWords(weights + word * width);
  for (; rows != 0; rows &= rows - 1) {
    const int row = __builtin_ctzll(rows);
    Words sum = LoadWords(sums + row * sum_stride);
    ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) {
      values[word] = Opaque(SplatWord(x + starts[row] + 4 * word));
      sum = DotStep<1>(sum, values + word, factors + word);
    }
    StoreWords(sums + row * sum_stride, sum - DotStep<kStepWords>(Words{}, values, factors));
  }
}

void Mend(const Int8Panel& shared_panel, const uint64_t* marks, int64_t sum_stride) {
  const Int8Panel panel = shared_panel;
  const int64_t width = int64_t{panel.vectors} * kLanes;
  for (int64_t run = 0; run < panel.run_count; ++run) {
    for (int64_t word = 0; word < panel.run_words; word += 2, ++marks) {
      if (*marks == 0) continue;
      for (int64_t column = 0; column < width; column += kLanes) {
        MendStep(panel.x + panel.runs[run] + 4 * word, panel.rows, *marks,
                 panel.weights + (run * panel.run_words + word) * width + column, width, panel.sums + column,
                 sum_stride);
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8SaturationKernels& CompiledFor<Int8SaturationKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8SaturationKernels kFamily =
      kStepWords > 1 ? Int8SaturationKernels{Mark, Mend} : Int8SaturationKernels{};
  return kFamily;
}

}  // namespace ortolan
