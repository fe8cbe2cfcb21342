#pragma once

// The micro-kernel of every format in which one value of `a` is broadcast and multiplied by a row of the panel. For a
// tile of 6 rows and 4 vectors, each step along the depth is 4 loads, 6 broadcasts and 24 multiply-adds:
//
//                         b[k]:   w0     w1     w2     w3
//                              +------+------+------+------+
//     a[0][k] broadcast  -->   | sum  | sum  | sum  | sum  |     sum[row][v] += a[row][k] * w[v]
//        ...                   | ...  |      |      |      |
//     a[5][k] broadcast  -->   | sum  | sum  | sum  | sum  |
//                              +------+------+------+------+
//
// A format is a struct that says what a group is and how to multiply two, with all vectors typed as Vec:
//
//   using Input, Weight, Sum;  // A group of `a`, a group of `b`, and a result.
//   static Vec Broadcast(const Input* from);
//   static Vec Read(const Weight* from);
//   static Vec AddProduct(Vec a, Vec b, Vec sum);
//   static Vec Add(Vec a, Vec b);  // Only for results other than float, which have no epilogue.

#include <type_traits>

#include "kernels/gemm/micro_kernel.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {

// The vectors in a row of a full panel.
inline constexpr int kTileVectors = kRegisters / 8;

template <class Format>
class BroadcastKernel {
  using Input = typename Format::Input;
  using Weight = typename Format::Weight;
  using Sum = typename Format::Sum;

  // The sums take three quarters of the registers, which leaves room for a row of the panel and a value of `a`.
#if defined(__wasm__) && !defined(__wasm_relaxed_simd__)
  static constexpr int kTileRows = 5;  // Without a multiply-add, a product takes a register too.
#elif defined(__OPTIMIZE_SIZE__)
  static constexpr int kTileRows = 4;  // Two heights fewer are half of the code.
#else
  static constexpr int kTileRows = 6;
#endif
  static constexpr int kVectorColumns = sizeof(Vec) / sizeof(Sum), kSumLanes = kLanes / kVectorColumns;
  static_assert(kLanes <= kMostLanes && kTileVectors * kVectorColumns <= kMostPanelColumns);

  // Code is spent where it pays. Only float results get a tile of every height, and weights that must be widened only
  // the full width.
  static constexpr bool kFloatResults = std::is_same_v<Sum, float>, kWidens = sizeof(Weight) < sizeof(Sum);

  // Prefetches a range of memory in small steps, one for each row of the panel.
  struct Prefetcher {
    uintptr_t next;
    int64_t step;
    int64_t gap;  // To a second address, for when a step is more than a cache line.

    Prefetcher(const BlockProduct& block, int64_t tiles) : next(reinterpret_cast<uintptr_t>(&block)), step(0), gap(0) {
      if (block.prefetch.bytes == 0 || block.depth == 0) return;
      const int64_t steps = tiles * block.a.runs * block.depth;
      next = reinterpret_cast<uintptr_t>(block.prefetch.data);
      step = (block.prefetch.bytes + steps - 1) / steps;
      gap = step / 2;
    }

    // Whether two cache lines are enough for so many steps.
    bool KeepsUpWith(int steps) const { return step * steps <= 2 * kAlignment; }

    template <int kVectors, int kSteps = 1>
    void Advance() {
      // NOLINTBEGIN(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
      if (kSteps * kVectors * sizeof(Vec) > kAlignment) {
        __builtin_prefetch(reinterpret_cast<const void*>(next + kSteps * gap), 0, 2);
      }
      // NOLINTEND(performance-no-int-to-ptr)
      next += kSteps * step;
    }
  };

  template <int kRows, int kVectors>
  [[gnu::always_inline]] static void PrefetchTile(const float* tile, int64_t stride) {
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row, tile += stride) {
      ORTOLAN_UNROLL for (int column = 0; column < kVectors * kLanes; column += kAlignment / sizeof(float)) {
        __builtin_prefetch(tile + column, 0, 2);
      }
    }
  }

  // Calls body(sum, vector) with the vectors of a tile of results in memory.
  template <int kRows, int kVectors, class Body>
  [[gnu::always_inline]] static void ReadTile(Vec (&sums)[kRows][kVectors], const Sum* from, int64_t stride,
                                              int last_lanes, Body body) {
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row, from += stride) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        body(sums[row][v], LoadPart(reinterpret_cast<const float*>(from) + v * kLanes, v == kVectors - 1, last_lanes));
      }
    }
  }

  [[gnu::always_inline]] static const Input* StartOf(const BlockProduct& block, int64_t run, int64_t row) {
    const void* start = static_cast<const char*>(block.a.data) + row * block.a.stride;
    if (kFloatResults && block.a.table != nullptr) start = block.a.table[run * block.rows + row];
    return static_cast<const Input*>(start);
  }

#if defined(__wasm__)
  // In WebAssembly an address is a pointer and a constant that is not negative, so here the pointers themselves
  // advance. A load that nothing uses stands in for a prefetch. It can trap, so its pace is rounded down, and it holds
  // up the arithmetic, so it pays only from three tiles on. Returns the weights that follow.
  template <int kRows, int kVectors>
  [[gnu::always_inline]] static const Weight* AddRun(const BlockProduct& block, int64_t run, int64_t first_row,
                                                     const Weight* b, Vec (&sums)[kRows][kVectors], Prefetcher& ahead) {
    const Input* rows[kRows];
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = StartOf(block, run, first_row + row);
    const auto steps = [&]<int kSteps>(intptr_t pitch, intptr_t pace) __attribute__((always_inline)) {
      if (pace > 0) *reinterpret_cast<const volatile char*>(ahead.next += pace);  // NOLINT(performance-no-int-to-ptr)
      KeepApart(b);
      ORTOLAN_UNROLL for (const Input*& row : rows) KeepApart(row);
      ORTOLAN_UNROLL for (int k = 0; k < kSteps; ++k) {
        Vec weights[kVectors];
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Format::Read(b + k * pitch + v * kVectorColumns);
        ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
          const Vec factor = Format::Broadcast(rows[row] + k);
          ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
            sums[row][v] = Format::AddProduct(factor, weights[v], sums[row][v]);
          }
        }
      }
      b += kSteps * pitch;
      ORTOLAN_UNROLL for (const Input*& row : rows) row += kSteps;
    };
    constexpr int kSteps = 4, kDense = kVectors * kVectorColumns;
    auto left = static_cast<intptr_t>(block.depth), b_stride = static_cast<intptr_t>(block.b.stride);
    const bool unrolls = kFloatResults && !kWidens && kVectors == kTileVectors && b_stride == kDense;
    const intptr_t pace = block.rows > 2 * kTileRows ? kSteps * (ahead.step - 1) : 0;
    for (; unrolls && left >= kSteps; left -= kSteps) steps.template operator()<kSteps>(kDense, pace);
    for (; left > 0; --left) steps.template operator()<1>(b_stride, 0);
    return b;
  }
#endif

  // Computes rows `begin` to `end`, which are a whole number of tiles.
  template <int kRows, int kVectors>
  [[gnu::noinline]] static void MultiplyTiles(const BlockProduct& block, int64_t begin, int64_t end,
                                              Prefetcher& shared_prefetcher) {
    [[maybe_unused]] constexpr bool kUnrolls = kFloatResults && !kWidens && kRows >= 5;
    const auto last_lanes = [&] { return static_cast<int>(block.columns) * kSumLanes - (kVectors - 1) * kLanes; };
    Prefetcher prefetcher = shared_prefetcher;
    for (int64_t first_row = begin; first_row < end; first_row += kRows) {
      const int64_t offset = first_row * block.c_stride;
      if (const float* residual = block.epilogue.residual; kFloatResults && residual != nullptr) {
        PrefetchTile<kRows, kVectors>(residual + offset, block.c_stride);
      }

      Vec sums[kRows][kVectors];
      ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Vec& sum : row) sum = Vec{}; }
      if (block.partial_sums != nullptr) [[unlikely]] {
        ReadTile(sums, static_cast<const Sum*>(block.partial_sums) + first_row * block.columns, block.columns,
                 last_lanes(), [](Vec& sum, Vec partial) { sum = partial; });
      }
      const auto* b = static_cast<const Weight*>(block.b.data);
      for (int64_t run = 0; run < block.a.runs; ++run) {
#if defined(__wasm__)
        b = AddRun(block, run, first_row, b, sums, prefetcher);
#else
        const int64_t b_stride = block.b.stride, depth = block.depth;
        // Counting up to zero from the ends of the rows saves a register and a comparison.
        const Input* ends[kRows];
        ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) ends[row] = StartOf(block, run, first_row + row) + depth;
        const auto step = [&](int64_t k) __attribute__((always_inline)) {
          Vec weights[kVectors];
          ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) weights[v] = Format::Read(b + v * kVectorColumns);
          ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
            const Vec factor = Format::Broadcast(ends[row] + k);
            ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
              sums[row][v] = Format::AddProduct(factor, weights[v], sums[row][v]);
            }
            // Without this barrier, gcc loads all the factors first, and spills sums to make room.
            if constexpr (Has(kIsa, Isa::kNeon)) asm volatile("");
          }
          b += b_stride;
        };
        int64_t k = -depth;
        // Unrolling saves the loop's own instructions, which cost time where another hardware thread shares the core.
        if (constexpr int kSteps = 4; kUnrolls && prefetcher.KeepsUpWith(kSteps)) {
          for (; k <= -kSteps; k += kSteps) {
            prefetcher.template Advance<kVectors, kSteps>();
            // With so few registers, gcc would keep a sum on the stack between trips, which costs a Zen 3 6%.
            if constexpr (kRegisters == 16) {
              ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Vec& sum : row) sum = InRegister(sum); }
            }
            ORTOLAN_UNROLL for (int ahead = 0; ahead < kSteps; ++ahead) {
              step(k + ahead);
              asm volatile("");
            }
          }
        }
        for (; k != 0; ++k) {
          prefetcher.template Advance<kVectors>();
          step(k);
        }
#endif
      }

      auto* c = static_cast<float*>(block.c);
      const TilePlace place = {offset * kSumLanes, 0, block.c_stride * kSumLanes, last_lanes()};
      if constexpr (!kFloatResults) {
        if (block.accumulates) {
          ReadTile(sums, static_cast<const Sum*>(block.c) + offset, block.c_stride, place.last_lanes,
                   [](Vec& sum, Vec earlier) { sum = Format::Add(earlier, sum); });
        }
        StoreTile<true>(sums, Epilogue{}, c, place);
      } else if (kMasksAreFree || place.last_lanes < kLanes) {
        StoreTile<true>(sums, block.epilogue, c, place);
      } else {
        StoreTile<false>(sums, block.epilogue, c, place);
      }
    }
    shared_prefetcher = prefetcher;
  }

  template <int kVectors = kTileVectors>
  static void Multiply(const BlockProduct& block) {
    if constexpr (kVectors > 1 && !kWidens) {
      if (block.columns <= (kVectors - 1) * kVectorColumns) return Multiply<kVectors - 1>(block);
    }
    const int64_t rows = block.rows, tiles = (rows + kTileRows - 1) / kTileRows;
    Prefetcher prefetcher(block, tiles);
    if constexpr (kFloatResults) {
      static constexpr void (*kByHeight[])(const BlockProduct&, int64_t, int64_t, Prefetcher&) = {
          MultiplyTiles<1, kVectors>,
          MultiplyTiles<2, kVectors>,
          MultiplyTiles<3, kVectors>,
          MultiplyTiles<4, kVectors>,
          MultiplyTiles<Min(5, kTileRows), kVectors>,
          MultiplyTiles<kTileRows, kVectors>};
      if (tiles == 1) return kByHeight[rows - 1](block, 0, rows, prefetcher);
      // The tiles get nearly equal heights. A last one of a row or two would have too few sums to hide their latency.
      const int64_t height = rows / tiles, in_taller_tiles = rows % tiles * (height + 1);
      if (in_taller_tiles > 0) kByHeight[height](block, 0, in_taller_tiles, prefetcher);
      kByHeight[height - 1](block, in_taller_tiles, rows, prefetcher);
    } else {
      ForEachTile<kTileRows>(
          rows, [&]<int kRows>(int64_t row) { MultiplyTiles<kRows, kVectors>(block, row, row + kRows, prefetcher); });
    }
  }

 public:
  // For a format that has `depth_group` values in a group.
  static constexpr MicroKernel Describe(int depth_group = 1) {
    return {.multiply = Multiply<>,
            .tile_rows = kTileRows,
            .tile_columns = kTileVectors * kVectorColumns,
            .vector_columns = kVectorColumns,
            .depth_group = depth_group,
            .left_bytes = sizeof(Input),
            .right_bytes = sizeof(Weight),
            .cycles_per_value = 0.5 / depth_group};
  }
};

}  // namespace ortolan::ORTOLAN_ISA
