#include "kernels/gemm/float_kernels.h"

#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/broadcast_kernel.h"
#include "kernels/simd/halves.h"
#include "kernels/simd/lanes.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/transposed_product.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kLineFloats = kAlignment / sizeof(float);

struct Float32Format {
  using Input = float;
  using Weight = float;
  using Sum = float;

  static Vec Broadcast(const float* from) { return Splat(*from); }
  static Vec Read(const float* from) { return Load(from); }

  [[gnu::always_inline]] static Vec AddProduct(Vec a, Vec b, Vec sum) {
#if defined(__FMA__) && !defined(__AVX512F__)
    // In assembly, since with 16 registers gcc would move the sums of an unrolled loop about, and spill some.
    if constexpr (Has(kIsa, Isa::kAvx2)) {
      asm("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
      return sum;
    }
#endif
    return MultiplyAdd(a, b, sum);
  }
};

template <Storage kStorage>
struct HalfFormat : Float32Format {
  using Weight = uint16_t;

  static Vec Read(const uint16_t* from) { return LoadWidened<kStorage>(from); }
};

#if defined(__AVX512F__)
// A pair of bfloat16 is moved as if it were one float.
struct PairFormat : Float32Format {
  static Vec AddProduct(Vec a, Vec b, Vec sum) { return MultiplyAddPairs(a, b, sum); }
};

constexpr MicroKernel DescribePairs() {
  MicroKernel kernel = BroadcastKernel<PairFormat>::Describe(2);
  kernel.pack_left = [](const void* /*parameters*/, const MatrixView& rows, std::byte* to, int64_t stride) {
    CompiledFor<HalfKernels, kIsa>().pair_columns(rows, reinterpret_cast<float*>(to), stride / int64_t{sizeof(float)});
  };
  kernel.pack_cycles = 1.0 / 6;
  return kernel;
}
#else
constexpr MicroKernel DescribePairs() { return {}; }
#endif

template <int kRows>
void MultiplyTransposing(const BlockProduct& block) {
  const float* rows[kRows];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = reinterpret_cast<const float*>(static_cast<const char*>(block.a.data) + row * block.a.stride);
  }
  // Where the block has whole columns, the next columns are prefetched. Otherwise each column's own continuation is.
  const int64_t stride = block.b.stride, ahead = block.depth < stride ? 8 * kLineFloats : kLanes * stride;
  for (int64_t column = 0; column < block.columns; column += kLanes) {
    const auto count = static_cast<int>(Min<int64_t>(kLanes, block.columns - column));
    const float* first = static_cast<const float*>(block.b.data) + column * stride;
    Vec sums[kRows] = {}, tile[kRows][1];
    MultiplyByColumns(rows, {first, stride, block.depth, count, ahead}, sums);
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) tile[row][0] = sums[row];
    StoreTile<true>(tile, block.epilogue, static_cast<float*>(block.c), {column, column, block.c_stride, count});
  }
}

void MultiplyTransposed(const BlockProduct& block) {
  static_assert(FloatKernels::kMostTransposingRows == 2);
  block.rows == 1 ? MultiplyTransposing<1>(block) : MultiplyTransposing<2>(block);
}

// Transposes a block of at most one vector each way.
template <bool kRagged>
void TransposeSquare(const float* from, int64_t column_stride, int rows, int columns, float* to, int64_t stride) {
  Vec square[kLanes];
  ORTOLAN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    square[lane] = kRagged && lane >= columns ? Vec{} : LoadPart(from + lane * column_stride, kRagged, rows);
  }
  Transpose(square);
  ORTOLAN_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    if (!kRagged || lane < rows) StorePart(to + lane * stride, square[lane], kRagged, columns);
  }
}

// Hardware prefetchers need a few cache lines to recognise a stream, so they miss short runs that lie far apart.
[[gnu::always_inline]] inline void PrefetchShortRun(const float* run, int64_t length) {
  if (length > 4 * kLineFloats) return;
  for (int64_t at = 0; at < length; at += kLineFloats) __builtin_prefetch(run + at);
  __builtin_prefetch(run + length - 1);
}

// The last square each way overlaps the one before, since partial vectors are slow to store.
void CopyTransposed(const MatrixView& view, float* to, int64_t stride) {
  const int64_t rows = view.rows, columns = view.columns, column_stride = view.column_stride;
  const auto height = static_cast<int>(Min<int64_t>(kLanes, rows)),
             width = static_cast<int>(Min<int64_t>(kLanes, columns));
  const auto transpose = height == kLanes && width == kLanes ? TransposeSquare<false> : TransposeSquare<true>;
  for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
    const int64_t column = Min(next_column, columns - width);
    for (int64_t ahead = column + 2 * kLanes; ahead < Min(columns, column + 3 * kLanes); ++ahead) {
      PrefetchShortRun(view.data + ahead * column_stride, rows);
    }
    for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
      const int64_t row = Min(next_row, rows - height);
      transpose(view.data + column * column_stride + row, column_stride, height, width, to + row * stride + column,
                stride);
    }
  }
}

void Copy(const MatrixView& view, float* to, int64_t stride) {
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
    CopyTransposed(view, to, stride);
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
const FloatKernels& CompiledFor<FloatKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr FloatKernels kFamily = {BroadcastKernel<Float32Format>::Describe(),
                                           BroadcastKernel<HalfFormat<Storage::kFloat16>>::Describe(),
                                           BroadcastKernel<HalfFormat<Storage::kBfloat16>>::Describe(),
                                           DescribePairs(),
                                           MultiplyTransposed,
                                           Copy};
  return kFamily;
}

}  // namespace ortolan
