#include "kernels/gemm/amx_kernels.h"

#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/int8_kernels.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kRows = AmxKernels::kTileRows, kWords = AmxKernels::kTileWords, kRowBytes = 4 * kWords;
constexpr int kSumTiles = 4, kColumns = kSumTiles * kWords, kLeftTile = 4, kFirstRightTile = 5, kRightTiles = 3;

void Configure() {
  struct alignas(kAlignment) Configuration {
    uint8_t palette = 1, start_row = 0, reserved[14] = {};
    uint16_t row_bytes[16] = {kRowBytes, kRowBytes, kRowBytes, kRowBytes, kRowBytes, kRowBytes, kRowBytes, kRowBytes};
    uint8_t rows[16] = {kRows, kRows, kRows, kRows, kRows, kRows, kRows, kRows};
  };
  static constexpr Configuration kConfiguration;
  LoadTileConfiguration(&kConfiguration);
}

// A tile is loaded from 16 whole rows at even distances. Any other is put together here first, among zeros.
struct alignas(kAlignment) Staging {
  uint32_t left[kRows][kWords], right[kRows][kWords];
};

[[gnu::always_inline]] inline void StageRow(uint32_t* to, const void* from, int words) {
  ORTOLAN_UNROLL for (int at = 0; at < kWords; at += kLanes) {
    const int lanes = Max(0, Min(kLanes, words - at));
    Store(reinterpret_cast<float*>(to + at),
          lanes > 0 ? LoadFirst(static_cast<const float*>(from) + at, lanes) : Vec{});
  }
}

// The rows of `a` that one tile takes, in one run.
struct LeftRows {
  const char* starts[kRows];
  int count;

  // The bytes from one row to the next, or 0 if there is no such distance.
  int64_t Stride() const {
    const auto distance = [&](int row) {
      return static_cast<int64_t>(reinterpret_cast<uintptr_t>(starts[row]) -
                                  reinterpret_cast<uintptr_t>(starts[row - 1]));
    };
    if (count < kRows) return 0;
    for (int row = 2; row < kRows; ++row) {
      if (distance(row) != distance(1)) return 0;
    }
    return distance(1);
  }
};

struct Int8Format {
  static const void* Start(const BlockProduct& block, int64_t run, int64_t row) {
    const int64_t offset = static_cast<const Int8Parameters*>(block.parameters)->run_offsets[run];
    return static_cast<const uint8_t* const*>(block.a.data)[row] + offset;
  }
  template <int kSums, int kA, int kB>
  static void Multiply() {
    MultiplyByteTiles<kSums, kA, kB>();
  }
};

struct PairFormat {
  static const void* Start(const BlockProduct& block, int64_t run, int64_t row) {
    if (block.a.table != nullptr) return block.a.table[run * block.rows + row];
    return static_cast<const char*>(block.a.data) + row * block.a.stride;
  }
  template <int kSums, int kA, int kB>
  static void Multiply() {
    MultiplyPairTiles<kSums, kA, kB>();
  }
};

// Writes the sums of a whole tile of rows, kColumns apart. Those beyond the block's rows and columns mean nothing.
template <class Format>
void MultiplyRows(const BlockProduct& block, int64_t first_row, void* sums) {
  const int64_t tiles = (block.columns + kWords - 1) / kWords, depth = block.depth, width = block.b.stride;
  const auto for_each_tile = [&](auto body) __attribute__((always_inline)) {
    Unrolled<kSumTiles>([&](auto tile) __attribute__((always_inline)) {
      if (tile < tiles) body.template operator()<decltype(tile)::value>();
    });
  };
  Staging staging;
  LeftRows rows = {.count = static_cast<int>(Min<int64_t>(kRows, block.rows - first_row))};
  for (int row = rows.count; row < kRows; ++row) StageRow(staging.left[row], staging.right, 0);

  // The next block is prefetched at an even pace, but no faster than this one is read.
  const int64_t steps = block.a.runs * ((depth + kWords - 1) / kWords), row_tiles = (block.rows + kRows - 1) / kRows;
  const int64_t lines =
      Min<int64_t>(block.prefetch.bytes / kAlignment / Max<int64_t>(1, steps * row_tiles), kRows * kSumTiles);
  const char* ahead = static_cast<const char*>(block.prefetch.data) + first_row / kRows * steps * lines * kAlignment;

  for_each_tile([]<int kTile>() { ZeroTile<kTile>(); });
  for (int64_t run = 0; run < block.a.runs && depth > 0; ++run) {
    for (int row = 0; row < rows.count; ++row) {
      rows.starts[row] = static_cast<const char*>(Format::Start(block, run, first_row + row));
    }
    const int64_t stride = rows.Stride();
    for (int64_t k = 0; k < depth; k += kWords) {
      const auto words = static_cast<int>(Min<int64_t>(kWords, depth - k));
      if (stride != 0 && words == kWords) {
        LoadTile<kLeftTile>(rows.starts[0] + 4 * k, stride);
      } else {
        for (int row = 0; row < rows.count; ++row) StageRow(staging.left[row], rows.starts[row] + 4 * k, words);
        LoadTile<kLeftTile>(staging.left, kRowBytes);
      }
      const uint32_t* weights = static_cast<const uint32_t*>(block.b.data) + (run * depth + k) * width;
      for_each_tile([&]<int kTile>() __attribute__((always_inline)) {
        constexpr int kRightTile = kFirstRightTile + kTile % kRightTiles;
        if (words == kWords) {
          LoadTile<kRightTile>(weights + kTile * kWords, 4 * width);
        } else {
          for (int row = 0; row < kRows; ++row) {
            StageRow(staging.right[row], weights + Min(row, words - 1) * width + kTile * kWords,
                     row < words ? kWords : 0);
          }
          LoadTile<kRightTile>(staging.right, kRowBytes);
        }
        Format::template Multiply<kTile, kLeftTile, kRightTile>();
      });
      for (int64_t line = 0; line < lines; ++line, ahead += kAlignment) __builtin_prefetch(ahead, 0, 2);
    }
  }
  for_each_tile([&]<int kTile>() { SaveTile<kTile>(static_cast<uint32_t*>(sums) + kTile * kWords, 4 * kColumns); });
}

// A band has room for whole tiles of rows.
void MultiplyInt8(const BlockProduct& block) {
  static_assert(kBandRows % kRows == 0);
  for (int64_t row = 0; row < block.rows; row += kRows) {
    MultiplyRows<Int8Format>(block, row, static_cast<uint32_t*>(block.c) + row * kColumns);
  }
}

// Packed floats are also multiplied without the driver, so this kernel does not count on `enter_thread`.
void MultiplyPairs(const BlockProduct& block) {
  Configure();
  const Epilogue epilogue = block.epilogue;
  alignas(kAlignment) float sums[kRows][kColumns];
  for (int64_t first = 0; first < block.rows; first += kRows) {
    MultiplyRows<PairFormat>(block, first, sums);
    for (int64_t row = first; row < Min(block.rows, first + kRows); ++row) {
      for (int64_t column = 0; column < block.columns; column += kLanes) {
        Vec sum[1][1] = {{Load(&sums[row - first][column])}};
        const auto lanes = static_cast<int>(Min<int64_t>(kLanes, block.columns - column));
        StoreTile<true>(sum, epilogue, static_cast<float*>(block.c), {row * block.c_stride + column, column, 0, lanes});
      }
    }
  }
}

void PackPairs(const void* /*parameters*/, const MatrixView& rows, std::byte* to, int64_t stride) {
  CompiledFor<HalfKernels, Isa::kAvx512>().pair_columns(rows, reinterpret_cast<float*>(to), stride / 4);
}

// By Intel's figures, the product of two tiles takes 16 cycles. Loading them takes about as long again.
constexpr MicroKernel Describe(BlockKernel multiply, int depth_group) {
  return {.multiply = multiply,
          .tile_rows = kRows,
          .tile_columns = kColumns,
          .vector_columns = kWords,
          .depth_group = depth_group,
          .cycles_per_value = 2.0 / (kWords * depth_group),
          .rows_per_load = kRows,
          .leave_thread = ReleaseTiles};
}

constexpr AmxKernels DescribeAll() {
  AmxKernels kernels = {AcquireTiles, Describe(MultiplyInt8, 4), Describe(MultiplyPairs, 2)};
  kernels.int8.splits_depth = false;
  kernels.int8.enter_thread = Configure;
  kernels.bfloat16_pairs.depth_step = kWords;
  kernels.bfloat16_pairs.pack_left = PackPairs;
  kernels.bfloat16_pairs.pack_cycles = 1.0 / 6;
  return kernels;
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const AmxKernels& CompiledFor<AmxKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr AmxKernels kFamily = ORTOLAN_ISA::DescribeAll();
  return kFamily;
}

}  // namespace ortolan
