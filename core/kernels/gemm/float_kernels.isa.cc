#include "kernels/gemm/float_kernels.h"

#include "base/memory/allocator.h"
#include "kernels/simd/halves.h"
#include "kernels/simd/lanes.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"
#include "kernels/simd/transposed_product.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// A tile of sums takes three quarters of the registers, which leaves room for a row of the panel and a factor.
constexpr int kTileRows = PanelKernels::kTileRows;
constexpr int kTileVectors = kRegisters / 8;
constexpr int kLineFloats = kAlignment / sizeof(float);
static_assert(kLanes <= PanelKernels::kMostLanes && kTileVectors * kLanes <= PanelKernels::kMostColumns);

// Walks over memory that will soon be needed, a step for each row of the panel, and often by less than a cache line.
struct Lookahead {
  uintptr_t next;
  int64_t step;
  int64_t gap;  // To a second place, where a row of the panel is itself more than a line.

  // Whether two lines for each so many rows of the panel are enough.
  bool IsSlowerThan(int rows) const { return step * rows <= 2 * kAlignment; }

  template <int kVectors, int kSteps = 1>
  void Advance() {
    // NOLINTBEGIN(performance-no-int-to-ptr)
    __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    if (kSteps * kVectors * kLanes > kLineFloats) {
      __builtin_prefetch(reinterpret_cast<const void*>(next + kSteps * gap), 0, 2);
    }
    // NOLINTEND(performance-no-int-to-ptr)
    next += kSteps * step;
  }
};

Lookahead PlanLookahead(const PanelProduct& product, int64_t tiles) {
  const Upcoming& upcoming = product.upcoming;
  if (upcoming.bytes == 0 || product.run_depth == 0) return {reinterpret_cast<uintptr_t>(&product), 0, 0};
  const int64_t steps = tiles * product.a.runs * product.run_depth, step = (upcoming.bytes + steps - 1) / steps;
  return {reinterpret_cast<uintptr_t>(upcoming.data), step, step / 2};
}

template <int kRows, int kVectors>
[[gnu::always_inline]] inline void PrefetchTile(const float* tile, int64_t stride) {
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row, tile += stride) {
    ORTOLAN_UNROLL for (int column = 0; column < kVectors * kLanes; column += kLineFloats) {
      __builtin_prefetch(tile + column, 0, 2);
    }
  }
}

// With 16 registers, gcc would move the sums of an unrolled loop about, and spill some.
[[gnu::always_inline]] inline Vec Accumulate(Vec a, Vec b, Vec sum) {
#if defined(__FMA__) && !defined(__AVX512F__)
  if constexpr (kIsa == Isa::kAvx2) {
    asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
#endif
  return MultiplyAdd(a, b, sum);
}

// How a tile reads each form of weights, and multiplies by them.
template <Storage kStorage>
struct Weights {
  using Element = uint16_t;
  static Vec Read(const uint16_t* from) { return LoadWidened<kStorage>(from); }
  static Vec AddProduct(Vec a, Vec b, Vec sum) { return Accumulate(a, b, sum); }
};

template <>
struct Weights<Storage::kFloat32> {
  using Element = float;
  static Vec Read(const float* from) { return Load(from); }
  static Vec AddProduct(Vec a, Vec b, Vec sum) { return Accumulate(a, b, sum); }
};

#if defined(__AVX512F__)
template <>
struct Weights<Storage::kBfloat16Pairs> : Weights<Storage::kFloat32> {
  static Vec AddProduct(Vec a, Vec b, Vec sum) { return MultiplyAddPairs(a, b, sum); }
};
#endif

// Computes rows `begin` to `end`, which are whole tiles.
template <class B, int kRows, int kVectors>
void MultiplyTiles(const PanelProduct& product, int64_t begin, int64_t end, Lookahead& shared_lookahead) {
  constexpr bool kUnrolls = kRows >= kTileRows - 1 && sizeof(typename B::Element) == sizeof(float);
  Lookahead lookahead = shared_lookahead;
  for (int64_t first_row = begin; first_row < end; first_row += kRows) {
    const int64_t offset = first_row * product.c_stride;
    if (const float* addend = product.epilogue.residual) {
      PrefetchTile<kRows, kVectors>(addend + offset, product.c_stride);
    }

    Vec sums[kRows][kVectors];
    ORTOLAN_UNROLL for (auto& row : sums) { ORTOLAN_UNROLL for (Vec& sum : row) sum = Vec{}; }
    if (product.start != nullptr) [[unlikely]] {
      const int last_lanes = static_cast<int>(product.columns) - (kVectors - 1) * kLanes;
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        const float* start = product.start + (first_row + row) * product.columns;
        ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] = LoadPart(start + vector * kLanes, vector == kVectors - 1, last_lanes);
        }
      }
    }
    const auto* b = static_cast<const typename B::Element*>(product.b.data);
    const int64_t b_stride = product.b.stride, depth = product.run_depth;
    for (int64_t run = 0; run < product.a.runs; ++run) {
      // Counting up to zero from the ends of the rows saves a register and a comparison.
      const float* ends[kRows];
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ends[row] = depth + (product.a.table != nullptr ? product.a.table[run * product.rows + first_row + row]
                                                        : product.a.data + (first_row + row) * product.a.stride);
      }
      const auto step = [&](int64_t k) __attribute__((always_inline)) {
        Vec weights[kVectors];
        ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) weights[vector] = B::Read(b + vector * kLanes);
        ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
          const Vec factor = Splat(ends[row][k]);
          ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
            sums[row][vector] = B::AddProduct(factor, weights[vector], sums[row][vector]);
          }
          // Or gcc loads all the factors first, and spills sums to make room.
          if constexpr (kIsa == Isa::kNeon) asm volatile("");
        }
        b += b_stride;
      };
      int64_t k = -depth;
      // The loop's own instructions cost time where another hardware thread shares the core.
      if (constexpr int kSteps = 4; kUnrolls && lookahead.IsSlowerThan(kSteps)) {
        for (; k <= -kSteps; k += kSteps) {
          lookahead.Advance<kVectors, kSteps>();
          ORTOLAN_UNROLL for (int ahead = 0; ahead < kSteps; ++ahead) {
            step(k + ahead);
            asm volatile("");
          }
        }
      }
      for (; k != 0; ++k) {
        lookahead.Advance<kVectors>();
        step(k);
      }
    }

    const TilePlace place = {offset, 0, product.c_stride, static_cast<int>(product.columns) - (kVectors - 1) * kLanes};
    if (kMasksAreFree || place.last_lanes < kLanes) {
      StoreTile<true>(sums, product.epilogue, product.c, place);
    } else {
      StoreTile<false>(sums, product.epilogue, product.c, place);
    }
  }
  shared_lookahead = lookahead;
}

template <class B, int kVectors = kTileVectors>
void MultiplyBy(const PanelProduct& product) {
  if constexpr (kVectors > 1 && sizeof(typename B::Element) == sizeof(float)) {
    if (product.columns <= (kVectors - 1) * kLanes) return MultiplyBy<B, kVectors - 1>(product);
  }
  static constexpr void (*kByHeight[kTileRows])(const PanelProduct&, int64_t, int64_t, Lookahead&) = {
      MultiplyTiles<B, 1, kVectors>, MultiplyTiles<B, 2, kVectors>, MultiplyTiles<B, 3, kVectors>,
      MultiplyTiles<B, 4, kVectors>, MultiplyTiles<B, 5, kVectors>, MultiplyTiles<B, 6, kVectors>};

  const int64_t rows = product.rows, tiles = (rows + kTileRows - 1) / kTileRows;
  Lookahead lookahead = PlanLookahead(product, tiles);
  if (tiles == 1) return kByHeight[rows - 1](product, 0, rows, lookahead);

  // Tiles of nearly equal height, since a last one of a row or two would wait for its own sums.
  const int64_t height = rows / tiles, in_taller_tiles = rows % tiles * (height + 1);
  if (in_taller_tiles > 0) kByHeight[height](product, 0, in_taller_tiles, lookahead);
  kByHeight[height - 1](product, in_taller_tiles, rows, lookahead);
}

template <int kRows>
void MultiplyTransposing(const PanelProduct& product) {
  const float* rows[kRows];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = product.a.data + row * product.a.stride;
  // Short columns are no streams, so the next ones are fetched. Long ones fetch their own continuation.
  const int64_t stride = product.b.stride, ahead = product.run_depth < stride ? 8 * kLineFloats : kLanes * stride;
  for (int64_t column = 0; column < product.columns; column += kLanes) {
    const auto count = static_cast<int>(Min<int64_t>(kLanes, product.columns - column));
    const float* first = static_cast<const float*>(product.b.data) + column * stride;
    Vec sums[kRows] = {}, tile[kRows][1];
    MultiplyByColumns(rows, {first, stride, product.run_depth, count, ahead}, sums);
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) tile[row][0] = sums[row];
    StoreTile<true>(tile, product.epilogue, product.c, {column, column, product.c_stride, count});
  }
}

void Multiply(const PanelProduct& product) {
  using enum Storage;
  static_assert(PanelKernels::kMostTransposingRows == 2);
  if (product.b.transposed)
    return product.rows == 1 ? MultiplyTransposing<1>(product) : MultiplyTransposing<2>(product);
  if (product.b.storage == kFloat32) return MultiplyBy<Weights<kFloat32>>(product);
  if (product.b.storage == kColumns) return CompiledFor<ThinKernels, kIsa>().multiply(product);
#if defined(__AVX512F__)
  if (product.b.storage == kBfloat16Pairs) return MultiplyBy<Weights<kBfloat16Pairs>>(product);
#endif
  product.b.storage == kFloat16 ? MultiplyBy<Weights<kFloat16>>(product) : MultiplyBy<Weights<kBfloat16>>(product);
}

// Transposes at most a vector's worth each way.
template <bool kRagged>
void PackSquare(const float* from, int64_t column_stride, int rows, int columns, float* to, int64_t stride) {
  Vec square[kLanes];
  ORTOLAN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    square[lane] = kRagged && lane >= columns ? Vec{} : LoadPart(from + lane * column_stride, kRagged, rows);
  }
  Transpose(square);
  ORTOLAN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    if (!kRagged || lane < rows) StorePart(to + lane * stride, square[lane], kRagged, columns);
  }
}

// Short runs that lie far apart are not streams, so the processor does not fetch them ahead by itself.
[[gnu::always_inline]] inline void PrefetchShortRun(const float* run, int64_t length) {
  if (length > 4 * kLineFloats) return;
  for (int64_t at = 0; at < length; at += kLineFloats) __builtin_prefetch(run + at);
  __builtin_prefetch(run + length - 1);
}

// The last square each way overlaps the one before, since parts of vectors are slow to store.
void PackTransposed(const MatrixView& view, float* to, int64_t stride) {
  const int64_t rows = view.rows, columns = view.columns, column_stride = view.column_stride;
  const auto height = static_cast<int>(Min<int64_t>(kLanes, rows)),
             width = static_cast<int>(Min<int64_t>(kLanes, columns));
  const auto pack = height == kLanes && width == kLanes ? PackSquare<false> : PackSquare<true>;
  for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
    const int64_t column = Min(next_column, columns - width);
    for (int64_t ahead = column + 2 * kLanes; ahead < Min(columns, column + 3 * kLanes); ++ahead) {
      PrefetchShortRun(view.data + ahead * column_stride, rows);
    }
    for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
      const int64_t row = Min(next_row, rows - height);
      pack(view.data + column * column_stride + row, column_stride, height, width, to + row * stride + column, stride);
    }
  }
}

void Pack(const MatrixView& view, float* to, int64_t stride) {
  const auto [from, rows, columns, row_stride, column_stride] = view;
  if (rows == 0 || columns == 0) return;
  if (column_stride == 1) {
    constexpr int64_t kAhead = 16;
    const int64_t prefetching = row_stride > 8 * kLineFloats ? rows - kAhead : 0;
    for (int64_t row = 0; row < rows; ++row) {
      const float* source = from + row * row_stride;
      if (row < prefetching) PrefetchShortRun(source + kAhead * row_stride, columns);
      ForEachPiece(columns, [=](auto piece) { piece.Write(to + row * stride, piece.Read(source)); });
    }
  } else if (row_stride == 1) {
    PackTransposed(view, to, stride);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        to[row * stride + column] = from[row * row_stride + column * column_stride];
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const PanelKernels& CompiledFor<PanelKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr PanelKernels kFamily = {kLanes, kTileVectors * kLanes, Multiply, Pack};
  return kFamily;
}

}  // namespace ortolan
