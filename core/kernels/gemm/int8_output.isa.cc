#include "kernels/gemm/int8_output.h"

#include "kernels/simd/levels.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kBandValues = kBandRows * kMostPanelColumns;

// One vector of a block.
struct Piece {
  Words sums;  // Exact.
  Vec values, late_factors, late_bias;
  int64_t row, column;
  int lanes;  // Those that exist.

  int64_t At(int64_t stride) const { return row * stride + column; }
};

// A block of sums. It holds copies, which stores to the results cannot alias.
class Sums {
 public:
  Sums(const BlockProduct& block, const uint32_t* sums, int64_t stride)
      : output_(*static_cast<const Int8Output*>(block.parameters)),
        sums_(sums),
        sum_stride_(stride),
        rows_(block.rows),
        columns_(block.columns),
        first_row_(block.product * output_.matrix_rows + block.row),
        first_column_(block.product * output_.matrix_columns + block.column),
        bias_(block.epilogue.bias) {}

  template <class Body>
  [[gnu::always_inline]] void ForEachPiece(Body body) const {
    // A full panel goes row by row, since the rows of the results often compete for the same few sets of the cache.
    constexpr int kVectors = kRegisters / 8;
    if (columns_ == kVectors * kLanes) return ForEachRow<kVectors>(0, kLanes, body);
    ForEachVector(columns_, [&](int64_t column, int lanes)
                                __attribute__((always_inline)) { ForEachRow<1>(column, lanes, body); });
  }

 private:
  // These depend on the input's parameters, so they are worked out for each block, and no thread waits for another.
  struct ColumnTerms {
    Words offsets, weight_zeros;
    Vec factors, bias, late_factors, late_bias;
  };

  template <int kVectors, class Body>
  [[gnu::always_inline]] void ForEachRow(int64_t column, int lanes, Body body) const {
    ColumnTerms terms[kVectors];
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) terms[v] = TermsAt(column + v * kLanes, lanes);
    const uint32_t* row_sums = output_.weight_zeros != nullptr ? output_.row_sums + first_row_ : nullptr;
    for (int64_t row = 0; row < rows_; ++row) {
      Words sums[kVectors];
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = LoadWords(sums_ + row * sum_stride_ + column + v * kLanes) + terms[v].offsets;
      }
      if (row_sums != nullptr) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] -= terms[v].weight_zeros * row_sums[row];
      }
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec values = ToFloats(sums[v]) * terms[v].factors + terms[v].bias;
        body(Piece{sums[v], values, terms[v].late_factors, terms[v].late_bias, row, column + v * kLanes, lanes});
      }
    }
  }

  [[gnu::always_inline]] static Vec Read(const void* array, int64_t at, int lanes, float otherwise = 0) {
    return array != nullptr ? LoadPart(static_cast<const float*>(array) + at, lanes < kLanes, lanes) : Splat(otherwise);
  }

  [[gnu::always_inline]] ColumnTerms TermsAt(int64_t column, int lanes) const {
    const int64_t at = first_column_ + column;
    const auto words = [&](const void* array) { return (Words)Read(array, at, lanes); };
    return {words(output_.shifts) - output_.input_zero * words(output_.totals) + words(output_.offsets),
            words(output_.weight_zeros),
            output_.input_scale * Read(output_.weight_scales, at, lanes, 1) / output_.divisor,
            Read(bias_, column, lanes) / output_.divisor,
            output_.level_factor * Read(output_.late_scales, at, lanes, 1),
            Read(output_.late_bias, at, lanes) / output_.bias_divisor};
  }

  const Int8Output& output_;
  const uint32_t* sums_;
  int64_t sum_stride_, rows_, columns_, first_row_, first_column_;
  const float* bias_;
};

const Int8Output& OutputOf(const BlockProduct& block) { return *static_cast<const Int8Output*>(block.parameters); }

void ToInt32(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  auto* y = static_cast<float*>(block.c);
  Sums(block, raw, stride).ForEachPiece([y, y_stride = block.c_stride](const Piece& piece) {
    StorePart(y + piece.At(y_stride), (Vec)piece.sums, piece.lanes < kLanes, piece.lanes);
  });
}

void StoreFloats(const BlockProduct& block, const uint32_t* raw, int64_t stride, float* y, int64_t y_stride) {
  const float* residual = block.epilogue.residual;
  const int64_t residual_stride = block.c_stride;
  const Vec low = Splat(OutputOf(block).result.low), high = Splat(OutputOf(block).result.high);
  Sums(block, raw, stride).ForEachPiece([=](const Piece& piece) __attribute__((always_inline)) {
    Vec values = piece.values;
    if (residual != nullptr)
      values += LoadPart(residual + piece.At(residual_stride), piece.lanes < kLanes, piece.lanes);
    StorePart(y + piece.At(y_stride), Min(Max(values, low), high), piece.lanes < kLanes, piece.lanes);
  });
}

void ToFloat32(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  StoreFloats(block, raw, stride, static_cast<float*>(block.c), block.c_stride);
}

template <bool kLateBias, bool kResidual>
void StoreLevels(const BlockProduct& block, const uint32_t* raw, int64_t stride, uint8_t* y, int64_t y_stride) {
  const Int8Output& output = OutputOf(block);
  const uint8_t* residual =
      kResidual ? output.residual + (static_cast<const uint8_t*>(block.c) - output.results) : nullptr;
  const int64_t residual_stride = block.c_stride;
  const Requantization result = output.result, biased = output.biased, total = output.total;
  const Dequantization of_residual = output.of_residual;
  const float own_factor = output.own_factor;
  const float rounder = output.rounds_own ? kIntegerMaker : 0;
  Sums(block, raw, stride).ForEachPiece([=](const Piece& piece) __attribute__((always_inline)) {
    Vec values = piece.values;
    Requantization to = result;
    if constexpr (kLateBias) {
      values = (Saturated(values, to) + kIntegerMaker - kIntegerMaker) * piece.late_factors + piece.late_bias;
      to = biased;
    }
    if constexpr (kResidual) {
      values = (Saturated(values, to) + rounder - rounder) * own_factor +
               Dequantized(residual + piece.At(residual_stride), of_residual, piece.lanes);
      to = total;
    }
    StoreBytes(y + piece.At(y_stride), Requantized(values, to), piece.lanes);
  });
}

// Calls body(y) to fill dense rows, which are the block's results if those are dense, and are otherwise copied there.
template <class Body>
[[gnu::always_inline]] inline void WithDenseBytes(const BlockProduct& block, Body body) {
  alignas(kAlignment) uint8_t buffer[kBandValues];
  auto* y = static_cast<uint8_t*>(block.c);
  const int64_t rows = block.rows, columns = block.columns, stride = block.c_stride;
  body(columns == stride ? y : buffer);
  if (columns == stride) return;
  for (int64_t row = 0; row < rows; ++row, y += stride) {
    const uint8_t* from = buffer + row * columns;
#if defined(__AVX512BW__)
    const __mmask64 mask = ~uint64_t{0} >> (64 - columns);
    _mm512_mask_storeu_epi8(y, mask, _mm512_maskz_loadu_epi8(mask, from));
#else
    constexpr int kFullPanel = kRegisters / 8 * kLanes;
    columns == kFullPanel ? __builtin_memcpy(y, from, kFullPanel) : __builtin_memcpy(y, from, columns);
#endif
  }
}

void ToInt8(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  const Int8Output& output = OutputOf(block);
  const bool adds = output.residual != nullptr;
  const auto store = output.late_bias != nullptr ? (adds ? StoreLevels<true, true> : StoreLevels<true, false>)
                                                 : (adds ? StoreLevels<false, true> : StoreLevels<false, false>);
  if (output.table == nullptr) return store(block, raw, stride, static_cast<uint8_t*>(block.c), block.c_stride);
  WithDenseBytes(block, [&](uint8_t* y) {
    store(block, raw, stride, y, block.columns);
    output.look_up(output.table, y, y, block.rows * block.columns);
  });
}

void ThroughFloats(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  const Int8Output& output = OutputOf(block);
  alignas(kAlignment) float floats[kBandValues];
  StoreFloats(block, raw, stride, floats, block.columns);
  Epilogue rest = output.rest;
  rest.first_column += block.product * output.columns_between_products + block.column;
  FinishEpilogue(rest, floats, block.rows, block.columns, block.columns, kIsa);
  WithDenseBytes(block, [&, factor = output.own_factor, to = output.total](uint8_t* y) {
    ForEachVector(block.rows * block.columns, [&](int64_t at, int lanes) __attribute__((always_inline)) {
      StoreBytes(y + at, Requantized(LoadPart(floats + at, lanes < kLanes, lanes) * factor, to), lanes);
    });
  });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8OutputKernels& CompiledFor<Int8OutputKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8OutputKernels kFamily = {ToInt32, ToFloat32, ToInt8, ThroughFloats};
  return kFamily;
}

}  // namespace ortolan
