#include "kernels/gemm/int8_overflow.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

namespace ortolan {
namespace {

// The words of four columns. Each element holds two weights, which go to the same int16 sum.
using Pairs = int16_t __attribute__((vector_size(16)));
constexpr int kPairsColumns = sizeof(Pairs) / 4;

// For each sum of a step, an upper bound on the squared norm of its positive weights and on that of its negative ones.
// It is divided by four to fit an int16.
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

void FindSafeNorms(const Context& context, const Panels& weights, int32_t* norms) {
  constexpr int64_t kSteps = 16;  // Read from each panel in turn.
  const PanelLayout& layout = weights.layout;
  const int64_t steps = layout.depth / 2;
  context.ParallelFor(CeilDivide(steps, kSteps), static_cast<double>(4 * kSteps * layout.columns), [&](Chunk chunk) {
    for (int64_t first = chunk.begin * kSteps; first < chunk.end * kSteps; first += kSteps) {
      const int64_t count = std::min(kSteps, steps - first);
      Pairs largest[kSteps] = {};
      for (int64_t panel = 0; panel < layout.panels; ++panel) {
        const int64_t width = layout.Stride(panel);
        for (int64_t step = 0; step < count; ++step) {
          const auto* words = layout.Row<const uint32_t>(weights.data, 0, panel, 2 * (first + step));
          for (int64_t column = 0; column < width; column += kPairsColumns) {
            const Pairs own = QuarterNorms(words + column, words + width + column);
            largest[step] = own > largest[step] ? own : largest[step];
          }
        }
      }
      for (int64_t sum = 0; sum < 2 * count; ++sum) {
        int32_t most = 1;
        for (int column = 0; column < kPairsColumns; ++column) {
          most = std::max<int32_t>(most, largest[sum / 2][2 * column + sum % 2]);
        }
        norms[2 * first + sum] = INT16_MAX * INT16_MAX / (4 * most);
      }
    }
  });
}

Int8Overflows::Count FindOverflows(const Int8Kernels& kernels, const BlockProduct& band, const int32_t* safe_norms,
                                   uint64_t* rows) {
  const int64_t depth = band.a.runs * band.depth;
  std::fill_n(rows, OverflowStride(depth), 0);
  kernels.find_overflows(band, safe_norms, rows);
  int64_t count = 0;
  for (const uint64_t set : std::span(rows, depth / 2)) count += set != 0 ? std::popcount(set) : 0;
  // Correcting a step takes over four times as long as the step did, and steps of one word take over twice as long. So
  // beyond a quarter of the steps, those are faster.
  if (4 * count > band.rows * depth / 2) return Int8Overflows::kMany;
  return count > 0 ? Int8Overflows::kFew : Int8Overflows::kNone;
}

}  // namespace ortolan
