#include "kernels/gemm/int8_overflow.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/gemm/int8_saturation_kernels.h"

namespace ortolan {
namespace {

// The words of four columns. Each element holds two weights.
using Pairs = int16_t __attribute__((vector_size(16)));
constexpr int kPairsColumns = sizeof(Pairs) / 4;

// No less than a quarter of the squared norm of each sum's positive weights, or of its negative ones.
Pairs QuarterNorms(const uint32_t* first_words, const uint32_t* second_words) {
  Pairs positive = {}, negative = {};
  for (const uint32_t* words : {first_words, second_words}) {
    Pairs pairs;
    std::memcpy(&pairs, words, sizeof pairs);
    for (const Pairs weights : {pairs << 8 >> 8, pairs >> 8}) {
      const Pairs quarter = (weights * weights + 3) >> 2;
      positive += weights > 0 ? quarter : 0;
      negative += weights > 0 ? 0 : quarter;
    }
  }
  return positive > negative ? positive : negative;
}

}  // namespace

std::vector<int32_t> SafeNorms(const Context& context, const Int8Filter& filter) {
  std::vector<int32_t> norms(filter.column_words() + Int8Kernels::kMostLanes);
  constexpr int64_t kSteps = 16;  // Taken from each panel in turn.
  const int64_t steps = filter.column_words() / 2;
  context.ParallelFor(CeilDivide(steps, kSteps), static_cast<double>(4 * kSteps * filter.outputs()), [&](Chunk chunk) {
    for (int64_t first = chunk.begin * kSteps; first < chunk.end * kSteps; first += kSteps) {
      const int64_t count = std::min(kSteps, steps - first);
      Pairs heaviest[kSteps] = {};
      for (const Int8Filter::Panel& panel : filter.panels()) {
        const int64_t width = int64_t{panel.vectors} * filter.kernels().lanes;
        for (int64_t step = 0; step < count; ++step) {
          const uint32_t* words = panel.words + 2 * (first + step) * width;
          for (int64_t column = 0; column < width; column += kPairsColumns) {
            const Pairs own = QuarterNorms(words + column, words + width + column);
            heaviest[step] = own > heaviest[step] ? own : heaviest[step];
          }
        }
      }
      for (int64_t word = 0; word < 2 * count; ++word) {
        int32_t most = 1;
        for (int column = 0; column < kPairsColumns; ++column) {
          most = std::max<int32_t>(most, heaviest[word / 2][2 * column + word % 2]);
        }
        norms[2 * first + word] = INT16_MAX * INT16_MAX / (4 * most);
      }
    }
  });
  return norms;
}

SaturationMap::SaturationMap(const Context& context, const Int8Filter& filter, int64_t bands, int64_t band_rows,
                             FunctionRef<Int8Panel(int64_t number, int64_t* starts)> describe)
    : filter_(filter),
      band_marks_(filter.column_words() / 2 + Int8Kernels::kMostLanes / 2),
      marks_(context, CheckedMultiply(bands, band_marks_)),
      counts_(context, bands) {
  const auto mark = Kernels<Int8SaturationKernels>(filter.isa()).mark;
  context.ParallelFor(bands, static_cast<double>(band_rows * band_marks_), [&](Chunk chunk) {
    int64_t starts[Int8Kernels::kMostRows];
    for (int64_t band = chunk.begin; band < chunk.end; ++band) {
      const std::span marks(marks_.data() + band * band_marks_, band_marks_);
      std::ranges::fill(marks, 0);
      mark(describe(band, starts), filter.safe_norms(), marks.data());
      int64_t count = 0;
      for (const uint64_t rows : marks) count += rows != 0 ? std::popcount(rows) : 0;
      counts_.data()[band] = count;
    }
  });
}

void SaturationMap::Multiply(int64_t band, const Int8Panel& panel) const {
  // Mending a step takes over four times as long as the step, and single words take over twice as long.
  const int64_t count = counts_.data()[band], steps = panel.row_count * filter_.column_words() / 2;
  if (4 * count > steps) return filter_.kernels().multiply_by_words(panel);
  filter_.kernels().multiply(panel);
  if (count == 0) return;
  Kernels<Int8SaturationKernels>(filter_.isa())
      .mend(panel, marks_.data() + band * band_marks_, filter_.kernels().widest_panel);
}

}  // namespace ortolan
