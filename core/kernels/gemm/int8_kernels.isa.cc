#include "kernels/gemm/int8_kernels.h"

#include "kernels/simd/bytes.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

#if defined(__wasm__)
#include "kernels/gemm/int8_wasm_kernel.h"
#endif

namespace ortolan::ORTOLAN_ISA {
namespace {

// Steps of two words keep twice the weights in registers, which leaves room for fewer rows.
constexpr int kTileRows = kStepWords == 1 ? 6 : 4, kTileVectors = kRegisters / 8;
constexpr int kColumns = kTileVectors * kLanes;
static_assert(kColumns <= kMostPanelColumns && kBandRows == 8 * sizeof(uint64_t));

const Int8Parameters& ParametersOf(const BlockProduct& block) {
  return *static_cast<const Int8Parameters*>(block.parameters);
}

const uint8_t* const* RowsOf(const BlockProduct& block) { return static_cast<const uint8_t* const*>(block.a.data); }

struct Prefetcher {
  const char* next;
  int64_t step;
};

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void AddOutliers(const BlockProduct& block, const uint8_t* const (&rows)[kRows],
                                               Words (&sums)[kRows][kVectors]) {
  const Int8Parameters& parameters = ParametersOf(block);
  if (parameters.outliers.starts == nullptr) return;
  const int64_t* starts =
      parameters.outliers.starts + block.product * parameters.matrix_vectors + block.column / kLanes;
  const Int8Outlier* entries = parameters.outliers.entries;
  ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
    const int8_t* values = parameters.outliers.values + starts[v] * 2 * sizeof(Words);
    for (const Int8Outlier *entry = entries + starts[v], *end = entries + starts[v + 1]; entry != end; ++entry) {
      const int64_t at = parameters.run_offsets[entry->run] + int64_t{entry->block} * Int8Outlier::kInputs;
      const Words inputs = LoadWords(values), weights = LoadWords(values + sizeof(Words));
      values += 2 * sizeof(Words);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        sums[row][v] = DotSmall(sums[row][v], PickBytes(rows[row] + at, inputs), weights);
      }
    }
  }
}

template <int kWords, int kRows, int kVectors>
[[gnu::noinline]] void MultiplyTile(const BlockProduct& block, int64_t first_row, Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;
  Words sums[kRows][kVectors];
  ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Words& sum : row) sum = Words{}; }
  const uint8_t* rows[kRows];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = RowsOf(block)[first_row + row];
  const auto* weights = static_cast<const uint32_t*>(block.b.data);
  int64_t run = 0;
  do {
    int64_t at = ParametersOf(block).run_offsets[run];
    const int64_t end = at + 4 * block.depth;
    do {
      __builtin_prefetch(prefetcher.next, 0, 2);
      prefetcher.next += prefetcher.step;
      Words factors[kVectors][kWords], values[kWords];
      ORTOLAN_UNROLL for (int word = 0; word < kWords; ++word) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v, weights += kLanes) factors[v][word] = LoadWords(weights);
      }
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int word = 0; word < kWords; ++word) values[word] = SplatWord(rows[row] + at + 4 * word);
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[row][v] = DotStep<kWords>(sums[row][v], values, factors[v]);
        }
      }
    } while ((at += 4 * kWords) != end);
  } while (++run < block.a.runs);
  if constexpr (kWords > 1) AddOutliers(block, rows, sums);
  uint32_t* to = static_cast<uint32_t*>(block.c) + first_row * kColumns;
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) StoreWords(to + row * kColumns + v * kLanes, sums[row][v]);
  }
  shared_prefetcher = prefetcher;
}

#if defined(__ARM_FEATURE_MATMUL_INT8)
// Each instruction multiplies two rows by two columns, for a group of eight values. An odd last row is taken twice.
template <int kRows, int kVectors>
[[gnu::noinline]] void MultiplyTileInPairs(const BlockProduct& block, int64_t first_row,
                                           Prefetcher& shared_prefetcher) {
  constexpr int kPairs = (kRows + 1) / 2;
  Prefetcher prefetcher = shared_prefetcher;
  Words sums[kPairs][2 * kVectors];
  ORTOLAN_UNROLL for (auto& pair : sums) { ORTOLAN_UNROLL for (Words& sum : pair) sum = Words{}; }
  const uint8_t* rows[2 * kPairs];
  ORTOLAN_UNROLL for (int row = 0; row < 2 * kPairs; ++row) rows[row] = RowsOf(block)[first_row + Min(row, kRows - 1)];
  const auto* weights = static_cast<const uint32_t*>(block.b.data);
  for (int64_t run = 0; run < block.a.runs; ++run) {
    for (int64_t at = ParametersOf(block).run_offsets[run], end = at + 8 * block.depth; at != end; at += 8) {
      __builtin_prefetch(prefetcher.next, 0, 2);
      prefetcher.next += prefetcher.step;
      Words values[kPairs];
      ORTOLAN_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
        values[pair] = (Words)vcombine_u8(vld1_u8(rows[2 * pair] + at), vld1_u8(rows[2 * pair + 1] + at));
      }
      ORTOLAN_UNROLL for (int v = 0; v < 2 * kVectors; ++v, weights += kLanes) {
        const Words factors = LoadWords(weights);
        ORTOLAN_UNROLL for (int pair = 0; pair < kPairs; ++pair) {
          sums[pair][v] = DotPairs(sums[pair][v], values[pair], factors);
        }
        // Without this barrier, gcc loads all the weights first, and spills sums to make room.
        if (v % 2 == 1) asm volatile("");
      }
    }
  }
  uint32_t* to = static_cast<uint32_t*>(block.c) + first_row * kColumns;
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Words left = sums[row / 2][2 * v], right = sums[row / 2][2 * v + 1];
      StoreWords(to + row * kColumns + v * kLanes, row % 2 == 0 ? __builtin_shufflevector(left, right, 0, 1, 4, 5)
                                                                : __builtin_shufflevector(left, right, 2, 3, 6, 7));
    }
  }
  shared_prefetcher = prefetcher;
}

constexpr int kGroup = 8;
#else
template <int kRows, int kVectors>
void MultiplyTileInPairs(const BlockProduct& block, int64_t first_row, Prefetcher& shared_prefetcher);

constexpr int kGroup = 4;
#endif

// In steps of `kWords` groups. Those of one never overflow.
template <int kWords, int kVectors = kTileVectors>
void Multiply(const BlockProduct& block) {
  if constexpr (kVectors > 1) {
    if (block.b.stride < kVectors * kLanes) return Multiply<kWords, kVectors - 1>(block);
  }
  const int64_t tiles = block.rows / kTileRows + (block.rows % kTileRows + 1) / 2;
  const int64_t step = kWords * block.prefetch.bytes / (tiles * block.a.runs * block.depth);
  Prefetcher prefetcher = {static_cast<const char*>(step > 0 ? block.prefetch.data : block.b.data),
                           Min<int64_t>(step, kAlignment)};
  ForEachTile<kTileRows>(block.rows, [&]<int kRows>(int64_t row) {
    if constexpr (kGroup == 8) {
      MultiplyTileInPairs<kRows, kVectors>(block, row, prefetcher);
    } else {
      MultiplyTile<kWords, kRows, kVectors>(block, row, prefetcher);
    }
  });
}

// sum + x w, for `x` below 256 and `w` in the range of an int16.
[[gnu::always_inline]] inline Words AddProduct(Words sum, Words x, Words w) {
#if defined(__AVX512VNNI__)
  asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
  return sum;
#elif defined(__x86_64__) || defined(__wasm__)
  return Opaque(sum + MultiplyPairs(x, w));
#else
  return sum + x * w;
#endif
}

// Several rows share each load of the weights and of a run's offset, and hide the latency of each other's sums.
template <int kVectors = kTileVectors>
void MultiplyDepthwise(const BlockProduct& block) {
  if constexpr (kVectors > 1) {
    if (block.b.stride < kVectors * kLanes) return MultiplyDepthwise<kVectors - 1>(block);
  }
  constexpr int kRows = 4;
  static_assert(kBandRows % kRows == 0);
  const int64_t *run_offsets = ParametersOf(block).run_offsets, count = block.rows, runs = block.a.runs;
  // A band has room for whole tiles, so the last tile repeats the last row.
  for (int64_t first = 0; first < count; first += kRows) {
    const uint8_t* rows[kRows];
    Words sums[kRows][kVectors];
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      rows[row] = RowsOf(block)[Min(first + row, count - 1)] + block.column;
      ORTOLAN_UNROLL for (Words& sum : sums[row]) sum = Words{};
    }
    const auto* weights = static_cast<const uint32_t*>(block.b.data);
    int64_t run = 0;
    do {
      const int64_t at = run_offsets[run];
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v, weights += kLanes) {
        const Words factors = LoadWords(weights);
        ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
          sums[row][v] = AddProduct(sums[row][v], LoadBytes(rows[row] + at + v * kLanes), factors);
        }
      }
    } while (++run < runs);
    uint32_t* to = static_cast<uint32_t*>(block.c) + first * kColumns;
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) StoreWords(to + row * kColumns + v * kLanes, sums[row][v]);
    }
  }
}

[[maybe_unused]] void FindOverflows(const BlockProduct& shared_band, const int32_t* safe_norms, uint64_t* rows) {
  using RowSets = uint64_t __attribute__((vector_size(sizeof(Vec))));
  const BlockProduct band = shared_band;
  for (int64_t run = 0; run < band.a.runs; ++run, safe_norms += band.depth, rows += band.depth / 2) {
    const int64_t offset = ParametersOf(band).run_offsets[run];
    for (int64_t row = 0; row < band.rows; ++row) {
      const auto* x = reinterpret_cast<const float*>(RowsOf(band)[row] + offset);
      const RowSets bit = RowSets{} + (uint64_t{1} << row);
      ForEachPiece(band.depth, [&](auto piece) {
        const Words inputs = BySharedSum((Words)piece.Read(x));
        const Words even = inputs & 0x00FF00FF, odd = inputs >> 8 & 0x00FF00FF;
        const Words norms = MultiplyPairs(even, even) + MultiplyPairs(odd, odd);
        const auto unsafe = (RowSets)((IntVec)norms > (IntVec)LoadWords(safe_norms + piece.at));
        StoreWords(rows + piece.at / 2, LoadWords(rows + piece.at / 2) | (Words)(unsafe != 0 ? bit : 0));
      });
    }
  }
}

// For a set of rows and one vector of columns, replaces a step's share of the sums by the exact one.
void CorrectStep(const uint8_t* const* starts, int64_t at, uint64_t rows, const uint32_t* weights, int64_t width,
                 uint32_t* sums) {
  Words values[kStepWords], factors[kStepWords];
  ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) factors[word] = LoadWords(weights + word * width);
  for (; rows != 0; rows &= rows - 1) {
    const int row = __builtin_ctzll(rows);
    Words sum = LoadWords(sums + row * kColumns);
    ORTOLAN_UNROLL for (int word = 0; word < kStepWords; ++word) {
      values[word] = Opaque(SplatWord(starts[row] + at + 4 * word));
      sum = DotStep<1>(sum, values + word, factors + word);
    }
    StoreWords(sums + row * kColumns, sum - DotStep<kStepWords>(Words{}, values, factors));
  }
}

[[maybe_unused]] void MultiplyChecked(const BlockProduct& shared_block) {
  const BlockProduct block = shared_block;
  const Int8Parameters& parameters = ParametersOf(block);
  const auto [counts, sets, stride] = parameters.overflows;
  if (counts[(block.row + block.rows / 2) / kBandRows] == Int8Overflows::kMany) return Multiply<1>(shared_block);
  Multiply<kStepWords>(shared_block);
  // The block's rows may lie in two sets.
  const int64_t first = block.row / kBandRows, last = (block.row + block.rows - 1) / kBandRows;
  if (counts[first] == Int8Overflows::kNone && counts[last] == Int8Overflows::kNone) return;

  const int64_t shift = block.row % kBandRows, width = block.b.stride;
  const uint64_t *low = sets + first * stride, *high = sets + last * stride;
  const uint64_t own_rows = ~uint64_t{0} >> (kBandRows - block.rows);
  for (int64_t run = 0; run < block.a.runs; ++run) {
    for (int64_t word = 0; word < block.depth; word += 2) {
      const uint64_t rows = (*low++ >> shift | *high++ << (kBandRows - 1 - shift) << 1) & own_rows;
      if (rows == 0) continue;
      const uint32_t* weights = static_cast<const uint32_t*>(block.b.data) + (run * block.depth + word) * width;
      for (int64_t column = 0; column < width; column += kLanes) {
        CorrectStep(RowsOf(block), parameters.run_offsets[run] + 4 * word, rows, weights + column, width,
                    static_cast<uint32_t*>(block.c) + column);
      }
    }
  }
}

// A dot product takes four values in the time of one float32 multiply-add.
constexpr MicroKernel Describe(BlockKernel multiply, int depth_group, int depth_step) {
  return {.multiply = multiply,
          .tile_rows = kTileRows,
          .tile_columns = kColumns,
          .vector_columns = kLanes,
          .depth_group = depth_group,
          .depth_step = depth_step,
          .splits_depth = false,
          .left_bytes = depth_group,
          .right_bytes = Max(4, depth_group),
          .cycles_per_value = 0.5 / depth_group,
          .rows_per_load = 8};
}

constexpr MicroKernel DescribeDense() {
#if defined(__wasm__)
  MicroKernel kernel = Describe(Int8WasmKernel::Multiply, kGroup, 1);
  kernel.tile_rows = Int8WasmKernel::kRows;
  kernel.tile_columns = Int8WasmKernel::kColumns;
  kernel.cycles_per_value = 0.25;
  return kernel;
#else
  return Describe(Multiply<1>, kGroup, 1);
#endif
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8Kernels& CompiledFor<Int8Kernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8Kernels kFamily = {
      DescribeDense(),
      Describe(MultiplyDepthwise<>, 1, 1),
      kUnsignedShift,
      kStepWords > 1 ? Describe(Multiply<kStepWords>, 4, kStepWords) : MicroKernel{},
      kStepWords > 1 ? Describe(MultiplyChecked, 4, kStepWords) : MicroKernel{},
      kStepWords > 1 ? FindOverflows : nullptr};
  return kFamily;
}

}  // namespace ortolan
