#include "kernels/gemm/int8_kernels.h"

#include "base/memory/allocator.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kTileRows = kStepWords == 1 ? 6 : 4, kTileVectors = kRegisters / 8;
constexpr int kColumns = kTileVectors * kLanes;
static_assert(kLanes <= Int8Kernels::kMostLanes && kTileVectors <= Int8Kernels::kMostVectors);

struct Lookahead {
  const char* next;
  int64_t step;
};

template <int kWords, int kRows, int kVectors>
[[gnu::noinline]] void MultiplyTile(const Int8Panel& panel, int64_t first_row, Lookahead& shared_lookahead) {
  Lookahead lookahead = shared_lookahead;
  Words sums[kRows][kVectors];
  ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Words& sum : row) sum = Words{}; }
  const uint8_t* rows[kRows];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = panel.x + panel.rows[first_row + row];
  const uint32_t* weights = panel.weights;
  int64_t run = 0;
  do {
    int64_t at = panel.runs[run];
    const int64_t end = at + 4 * panel.run_words;
    do {
      __builtin_prefetch(lookahead.next, 0, 2);
      lookahead.next += lookahead.step;
      Words factors[kVectors][kWords], values[kWords];
      ORTOLAN_UNROLL for (int word = 0; word < kWords; ++word) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v, weights += kLanes) factors[v][word] = LoadWords(weights);
      }
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int word = 0; word < kWords; ++word) values[word] = SplatWord(rows[row] + at + 4 * word);
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] =
            DotStep<kWords>(sums[row][v], values, factors[v]);
      }
    } while ((at += 4 * kWords) != end);
  } while (++run < panel.run_count);
  if constexpr (kWords > 1) {
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto [list, contents, starts] = panel.remainders;
      const int8_t* content = contents + starts[v] * 2 * sizeof(Words);
      for (const Int8Remainder *rest = list + starts[v], *end = list + starts[v + 1]; rest != end; ++rest) {
        const int64_t at = panel.runs[rest->run] + int64_t{rest->block} * Int8Remainder::kInputs;
        const Words inputs = LoadWords(content), factors = LoadWords(content + sizeof(Words));
        content += 2 * sizeof(Words);
        ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
          sums[row][v] = DotSmall(sums[row][v], PickBytes(rows[row] + at, inputs), factors);
        }
      }
    }
  }
  uint32_t* to = panel.sums + first_row * kColumns;
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) StoreWords(to + row * kColumns + v * kLanes, sums[row][v]);
  }
  shared_lookahead = lookahead;
}

template <int kWords, int kVectors = kTileVectors>
void Multiply(const Int8Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.vectors < kVectors) return Multiply<kWords, kVectors - 1>(panel);
  }
  const int64_t rows = panel.row_count, tiles = rows / kTileRows + (rows % kTileRows + 1) / 2;
  const int64_t step = 4 * kWords * panel.upcoming_words / (tiles * panel.run_count * panel.run_words);
  Lookahead lookahead = {reinterpret_cast<const char*>(panel.upcoming), Min<int64_t>(step, kAlignment)};
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) MultiplyTile<kWords, kTileRows, kVectors>(panel, row, lookahead);
  for (; row + 2 <= rows; row += 2) MultiplyTile<kWords, 2, kVectors>(panel, row, lookahead);
  if (row < rows) MultiplyTile<kWords, 1, kVectors>(panel, row, lookahead);
}

template <int kVectors = kTileVectors>
void Depthwise(const Int8Panel& panel) {
  if constexpr (kVectors > 1) {
    if (panel.vectors < kVectors) return Depthwise<kVectors - 1>(panel);
  }
  for (int64_t row = 0; row < panel.row_count; ++row) {
    Words sums[kVectors];
    ORTOLAN_UNROLL for (Words& sum : sums) sum = Words{};
    for (int64_t run = 0; run < panel.run_count; ++run) {
      const uint8_t* x = panel.x + panel.rows[row] + panel.runs[run];
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] += MultiplyPairs(LoadBytes(x + v * kLanes), LoadWords(panel.weights + (run * kVectors + v) * kLanes));
      }
    }
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) StoreWords(panel.sums + row * kColumns + v * kLanes, sums[v]);
  }
}

// What a vector of columns does to its sums. Each thread works it out as it goes, so that none waits for another.
struct Columns {
  Words offsets;
  Vec factors, bias;
};

[[gnu::always_inline]] inline Columns ColumnsAt(const Int8Finish& finish, int64_t column, int lanes) {
  const auto read = [&](const void* array) {
    if (array == nullptr) return Vec{};
    return LoadPart(static_cast<const float*>(array) + finish.first_column + column, lanes < kLanes, lanes);
  };
  return {(Words)read(finish.shifts) - finish.input_zero * (Words)read(finish.totals) + (Words)read(finish.offsets),
          finish.input_scale * read(finish.weight_scales) / finish.divisor, read(finish.bias) / finish.divisor};
}

// Calls body(exact sums, their real values, place in the result, lanes that exist) for each vector. No step is fused
// with another, so every instruction set gives the same bits.
template <class Body>
[[gnu::always_inline]] inline void ForEachVector(const Int8Finish& finish, Body body) {
  // Row by row, since the rows of a band may well compete for the same few sets of the cache.
  if (finish.columns == kColumns && finish.weight_zeros == nullptr) {
    Columns all[kTileVectors];
    ORTOLAN_UNROLL for (int v = 0; v < kTileVectors; ++v) all[v] = ColumnsAt(finish, v * kLanes, kLanes);
    for (int64_t row = 0; row < finish.rows; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kTileVectors; ++v) {
        const Words sums = LoadWords(finish.sums + row * kColumns + v * kLanes) + all[v].offsets;
        body(sums, ToFloats(sums) * all[v].factors + all[v].bias, row * finish.stride + v * kLanes, kLanes);
      }
    }
    return;
  }
  for (int64_t column = 0; column < finish.columns; column += kLanes) {
    const auto lanes = static_cast<int>(Min<int64_t>(kLanes, finish.columns - column));
    const auto [offsets, factors, bias] = ColumnsAt(finish, column, lanes);
    for (int64_t row = 0; row < finish.rows; ++row) {
      Words sums = LoadWords(finish.sums + row * kColumns + column) + offsets;
      if (finish.weight_zeros != nullptr) {
        sums -= LoadWords(finish.weight_zeros + finish.first_column + column) * finish.row_sums[row];
      }
      body(sums, ToFloats(sums) * factors + bias, row * finish.stride + column, lanes);
    }
  }
}

void ToIntegers(const Int8Finish& shared_finish) {
  const Int8Finish finish = shared_finish;
  ForEachVector(finish, [&](Words sums, Vec /*values*/, int64_t at, int lanes) {
    StorePart(static_cast<float*>(finish.y) + at, (Vec)sums, lanes < kLanes, lanes);
  });
}

Vec Clamped(Vec x, const Requantization& to) { return Min(Max(x, Splat(to.low)), Splat(to.high)); }

void ToReals(const Int8Finish& shared_finish) {
  const Int8Finish finish = shared_finish;
  const auto* residual = static_cast<const float*>(finish.residual);
  ForEachVector(finish, [&](Words /*sums*/, Vec values, int64_t at, int lanes) {
    if (residual != nullptr) values += LoadPart(residual + at, lanes < kLanes, lanes);
    StorePart(static_cast<float*>(finish.y) + at, Clamped(values, finish.result), lanes < kLanes, lanes);
  });
}

// In the lowest byte of each lane.
Words Levels(Vec x, const Requantization& to) { return (Words)(Clamped(x, to) + kIntegerMaker) + to.zero; }

void ToBytes(const Int8Finish& shared_finish) {
  const Int8Finish finish = shared_finish;
  auto* y = static_cast<uint8_t*>(finish.y);
  const auto* residual = static_cast<const uint8_t*>(finish.residual);
  if (residual == nullptr) {
    return ForEachVector(finish, [&](Words /*sums*/, Vec values, int64_t at, int lanes) {
      StoreBytes(y + at, Levels(values, finish.result), lanes);
    });
  }
  ForEachVector(finish, [&](Words /*sums*/, Vec values, int64_t at, int lanes) {
    const Vec own = Clamped(values, finish.result) + kIntegerMaker - kIntegerMaker;
    const Vec other = ToFloats((LoadBytes(residual + at, lanes) ^ finish.residual_flip) - finish.residual_zero);
    StoreBytes(y + at, Levels(own * finish.own_factor + other * finish.residual_factor, finish.total), lanes);
  });
}

void Quantize(const float* x, float scale, Requantization to, uint8_t* y, int64_t count) {
  const auto levels = [&](Vec values) { return values /= scale, Levels(values > to.low ? values : to.low, to); };
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) StoreBytes(y + at, levels(Load(x + at)));
  if (const auto lanes = static_cast<int>(count - at)) StoreBytes(y + at, levels(LoadFirst(x + at, lanes)), lanes);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8Kernels& CompiledFor<Int8Kernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8Kernels kFamily = {kLanes,      kColumns,    kUnsignedShift, kStepWords, Multiply<kStepWords>,
                                          Multiply<1>, Depthwise<>, ToIntegers,     ToReals,    ToBytes,
                                          Quantize};
  return kFamily;
}

}  // namespace ortolan
