#include "kernels/gemm/float_kernels.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// For each result of a tile, writes a vector whose lanes add up to it. A tile that reaches beyond the last row repeats
// that row.
template <int kRows, int kColumns>
[[gnu::always_inline]] inline void MultiplyTile(const BlockProduct& block, int64_t first_row, Vec* parts) {
  Vec sums[kRows][kColumns] = {};
  const auto* b = static_cast<const float*>(block.b.data);
  const int64_t depth = block.depth, b_stride = block.b.stride;
  for (int64_t run = 0; run < block.a.runs; ++run, b += depth) {
    const float* a[kRows];
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const int64_t index = Min(first_row + row, block.rows - 1);
      a[row] = block.a.table != nullptr
                   ? block.a.table[run * block.rows + index]
                   : static_cast<const float*>(block.a.data) + index * block.a.stride / int64_t{sizeof(float)};
    }
    ForEachPiece(depth, [&](auto piece) __attribute__((always_inline)) {
      Vec weights[kColumns];
      ORTOLAN_UNROLL for (int column = 0; column < kColumns; ++column) weights[column] =
          piece.Read(b + column * b_stride);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vec factors = piece.Read(a[row]);
        ORTOLAN_UNROLL for (int column = 0; column < kColumns; ++column) {
          sums[row][column] = MultiplyAdd(factors, weights[column], sums[row][column]);
        }
      }
    });
  }
  ORTOLAN_UNROLL for (int i = 0; i < kRows * kColumns; ++i) parts[i] = sums[i / kColumns][i % kColumns];
}

// Takes as many rows at a time as a vector has lanes, so that their results fill whole vectors.
template <int kColumns>
void MultiplyColumns(const BlockProduct& block) {
  constexpr int kRows = kRegisters == 16 && kColumns > 2 ? 2 : 4;
  const Epilogue epilogue = block.epilogue;
  Vec parts[kColumns * kLanes] = {};
  for (int64_t top = 0; top < block.rows; top += kLanes) {
    const int64_t rows = Min<int64_t>(kLanes, block.rows - top);
    for (int row = 0; row < rows; row += kRows) MultiplyTile<kRows, kColumns>(block, top + row, parts + row * kColumns);
    float sums[kColumns * kLanes];
    for (int first = 0; first < rows * kColumns; first += kLanes) {
      Vec square[kLanes];
      ORTOLAN_UNROLL for (int lane = 0; lane < kLanes; ++lane) square[lane] = parts[first + lane];
      Store(sums + first, SumsOfRows(square) * epilogue.scale);
    }
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < kColumns; ++column) {
        const int64_t at = (top + row) * block.c_stride + column;
        float value = sums[row * kColumns + column];
        if (epilogue.bias != nullptr) value += epilogue.bias[column];
        if (epilogue.residual != nullptr) value += epilogue.residual[at];
        static_cast<float*>(block.c)[at] = epilogue.activation.op == ScalarOp::kClip
                                               ? Min(Max(value, epilogue.activation.alpha), epilogue.activation.beta)
                                               : value;
      }
    }
  }
}

void Multiply(const BlockProduct& block) {
  static constexpr decltype(&Multiply) kByWidth[ThinKernels::kMostColumns] = {MultiplyColumns<1>, MultiplyColumns<2>,
                                                                              MultiplyColumns<3>, MultiplyColumns<4>};
  kByWidth[block.columns - 1](block);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ThinKernels& CompiledFor<ThinKernels, ORTOLAN_ISA::kIsa>() {
  // Four vectors of sums take two cycles for a whole vector of the depth. Loading `a` takes about as long again.
  static constexpr ThinKernels kFamily = {{.multiply = ORTOLAN_ISA::Multiply,
                                           .tile_rows = 4,
                                           .tile_columns = ThinKernels::kMostColumns,
                                           .vector_columns = ThinKernels::kMostColumns,
                                           .cycles_per_value = 4.0 / ORTOLAN_ISA::kLanes}};
  return kFamily;
}

}  // namespace ortolan
