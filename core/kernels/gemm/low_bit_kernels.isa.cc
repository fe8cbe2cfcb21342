#include "kernels/gemm/low_bit_kernels.h"

#include "kernels/simd/bytes.h"
#include "kernels/simd/lanes.h"
#include "kernels/simd/look_up.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kVectors = LowBitKernels::kPanelVectors;
// Each result takes two registers: one for the sum of the current block, and one for the total.
constexpr int kTileRows = kRegisters == 32 ? 6 : 4;
// Panels follow one another in memory, so these kernels prefetch at a fixed distance and need no hint from the driver.
// One page covers the latency of memory, which the hardware prefetcher pays again at the start of every page.
constexpr int kWordsAhead = 4096 / sizeof(uint32_t), kLineWords = kAlignment / sizeof(uint32_t);

int LanesLeft(int64_t count) { return static_cast<int>(Max<int64_t>(0, Min<int64_t>(kLanes, count))); }

// These two read `count` values, and fill the rest of the block with zeros.
LowBitInputBlock CopyBlock(const float* x, int64_t count, int64_t block, float* to) {
  Vec sum{};
  for (int64_t k = 0; k < block; k += kLanes) {
    const Vec values = k < count ? LoadFirst(x + k, LanesLeft(count - k)) : Vec{};
    StoreFirst(to + k, values, LanesLeft(block - k));
    sum += values;
  }
  return {1, 0, SumOfLanes(sum)};
}

LowBitInputBlock QuantizeBlock(const float* x, int64_t count, int64_t block, int bits, uint8_t* to) {
  // Compared as integers, NaN is the largest magnitude, and so reaches the results through the scale.
  const auto larger = [](Vec a, Vec b) { return (IntVec)a > (IntVec)b ? a : b; };
  Vec magnitudes{}, sum{};
  for (int64_t k = 0; k < count; k += kLanes) {
    magnitudes = larger(magnitudes, (Vec)((IntVec)LoadFirst(x + k, LanesLeft(count - k)) & INT32_MAX));
  }
  const float largest = FoldLanes(magnitudes, larger)[0], inverse = 127 / largest;
  const bool usable = inverse > 0 && inverse <= __FLT_MAX__;
  for (int64_t k = 0; k < block; k += kLanes) {
    const Vec rounded =
        (usable && k < count ? LoadFirst(x + k, LanesLeft(count - k)) * inverse : Vec{}) + kIntegerMaker;
    StoreBytes(to + k, (Words)rounded, LanesLeft(block - k));
    sum += rounded - kIntegerMaker;
  }
  const float total = SumOfLanes(sum);
  return {largest / 127, static_cast<int32_t>(total) * (bits == 4 ? -8 : kUnsignedShift - 128), total};
}

// `kInt8Bits` is the width of the codes that int8 values will be multiplied by, or 0 to keep floats.
template <int kInt8Bits>
void PackLeft(const void* parameters, const MatrixView& rows, std::byte* to, int64_t stride) {
  const int64_t block = static_cast<const LowBitParameters*>(parameters)->block, depth = rows.columns;
  for (int64_t row = 0; row < rows.rows; ++row) {
    const float* x = rows.data + row * rows.row_stride;
    std::byte* next = to + row * stride;
    for (int64_t first = 0; first < depth; first += block) {
      const int64_t count = Min(block, depth - first);
      std::byte* values = next + sizeof(LowBitInputBlock);
      *reinterpret_cast<LowBitInputBlock*>(next) =
          kInt8Bits > 0 ? QuantizeBlock(x + first, count, block, kInt8Bits, reinterpret_cast<uint8_t*>(values))
                        : CopyBlock(x + first, count, block, reinterpret_cast<float*>(values));
      next = values + block * (kInt8Bits > 0 ? 1 : sizeof(float));
    }
  }
}

// A kind of code says how wide it is, and gives the value of the code in the lowest bits of each lane.
template <int kWidth>
struct IntegerCodes {
  static constexpr int kBits = kWidth;

  explicit IntegerCodes(const LowBitParameters& /*parameters*/) {}

  // Counted from the middle code.
  [[gnu::always_inline]] Vec Decode(Words codes) const {
#if defined(__AVX512F__)
    if constexpr (kBits == 4) {
      return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)codes, ToFloats((Words)LaneNumbers()) - 8);
    }
#endif
    return ToFloats(codes & ((1 << kBits) - 1)) - float{1 << (kBits - 1)};
  }
};

struct TableCodes {
  static constexpr int kBits = 4;

  explicit TableCodes(const LowBitParameters& parameters)
      : table(reinterpret_cast<const uint32_t*>(parameters.table)) {}

  [[gnu::always_inline]] Vec Decode(Words codes) const {
    return (Vec)LookUp<LowBitKernels::kTableSize>(table, (IntVec)codes);
  }

  const uint32_t* table;
};

// Adds the products of one word of codes for each column, and the values that start `at` bytes into each row.
template <class Codes, int kRows>
[[gnu::always_inline]] inline void AddWord(const Codes& kind, const uint32_t* weights,
                                           const std::byte* const (&rows)[kRows], int64_t at,
                                           Vec (&sums)[kRows][kVectors]) {
  const Words codes[] = {LoadWords(weights), LoadWords(weights + kLanes)};
  ORTOLAN_UNROLL for (int k = 0; k < 32 / Codes::kBits; ++k) {
    const int shift = k % 4 * 8 + k / 4 * 4;
    const Vec first = kind.Decode(codes[0] >> shift), second = kind.Decode(codes[1] >> shift);
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vec value = Splat(reinterpret_cast<const float*>(rows[row] + at)[k]);
      sums[row][0] = MultiplyAdd(value, first, sums[row][0]);
      sums[row][1] = MultiplyAdd(value, second, sums[row][1]);
    }
  }
}

template <int kBits, int kRows, class Integers>
  requires(!std::is_same_v<Integers, Vec>)
[[gnu::always_inline]] inline void AddWord(const IntegerCodes<kBits>& /*kind*/, const uint32_t* weights,
                                           const std::byte* const (&rows)[kRows], int64_t at,
                                           Integers (&sums)[kRows][kVectors]) {
  const Words codes[] = {LoadWords(weights), LoadWords(weights + kLanes)};
  ORTOLAN_UNROLL for (int half = 0; half < 8 / kBits; ++half) {
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Words values = SplatWord(rows[row] + at + 4 * half);
      ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
        Integers& sum = sums[row][vector];
        if constexpr (kBits == 4) {
          sum = DotSmall(sum, codes[vector] >> 4 * half & 0x0F0F0F0F, values);
        } else {
          sum = Dot(sum, AsUnsigned(codes[vector]), AsSigned(values));
        }
      }
    }
  }
}

// The same for all values from `at` to `end`. Returns the weights that follow.
template <class Codes, class Sum, int kRows>
[[gnu::always_inline]] inline const uint32_t* AddWords(const Codes& kind, const uint32_t* weights,
                                                       const std::byte* const (&rows)[kRows], int64_t at, int64_t end,
                                                       Sum (&sums)[kRows][kVectors]) {
  if constexpr (Codes::kBits == 4 && kStepWords > 1 && std::is_same_v<Sum, Words>) {
    // Without a dot-product instruction, sums stay in pairs of int16 for as many values as cannot overflow them.
    constexpr int64_t kValues = 32;
    static_assert(kValues / 2 * 15 * 128 <= INT16_MAX);
    do {
      Halves parts[kRows][kVectors];
      ORTOLAN_UNROLL for (auto& row : parts) row[0] = row[1] = Halves{};
      weights = AddWords(kind, weights, rows, at, Min(at + kValues, end), parts);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += Joined(parts[row][v]);
      }
    } while ((at += kValues) < end);
  } else {
    do {
      ORTOLAN_UNROLL for (int word = 0; word < kVectors * kLanes; word += kLineWords) {
        __builtin_prefetch(weights + word + kWordsAhead);
      }
      AddWord(kind, weights, rows, at, sums);
      weights += kVectors * kLanes;
    } while ((at += 32 / Codes::kBits * (std::is_same_v<Sum, Vec> ? sizeof(float) : 1)) < end);
  }
  return weights;
}

// Reads a row of scales or of zero points.
[[gnu::always_inline]] inline void ReadFloats(const uint32_t*& from, bool in_bfloat16, Vec (&to)[kVectors]) {
  __builtin_prefetch(from + kWordsAhead);
  const Words first = LoadWords(from);
  to[0] = (Vec)(in_bfloat16 ? first << 16 : first);
  to[1] = (Vec)(in_bfloat16 ? first & 0xFFFF0000 : LoadWords(from + kLanes));
  from += in_bfloat16 ? kLanes : kVectors * kLanes;
}

[[gnu::noinline]] void StoreRows(const BlockProduct& block, const Vec* totals, int64_t first_row, int rows) {
  const Epilogue epilogue = block.epilogue;
  for (int64_t column = 0; column < block.columns; column += kLanes) {
    for (int row = 0; row < rows; ++row) {
      Vec total[1][1] = {{totals[row * kVectors + column / kLanes]}};
      const TilePlace place = {(first_row + row) * block.c_stride + column, column, 0,
                               LanesLeft(block.columns - column)};
      StoreTile<true>(total, epilogue, static_cast<float*>(block.c), place);
    }
  }
}

// `Sum` is Words where the left-hand side is int8, and otherwise Vec.
template <class Codes, class Sum, int kRows>
void MultiplyTile(const BlockProduct& product, int64_t first_row) {
  constexpr bool kInt8 = std::is_same_v<Sum, Words>;
  const auto& parameters = *static_cast<const LowBitParameters*>(product.parameters);
  const Codes kind(parameters);
  const std::byte* rows[kRows];
  Vec totals[kRows][kVectors];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = static_cast<const std::byte*>(product.a.data) + (first_row + row) * product.a.stride;
    totals[row][0] = totals[row][1] = Vec{};
  }
  const auto* weights = static_cast<const uint32_t*>(product.b.data);
  const int64_t block_bytes = sizeof(LowBitInputBlock) + parameters.block * (kInt8 ? 1 : sizeof(float));
  for (int64_t start = 0, end = product.depth * block_bytes; start < end; start += block_bytes) {
    const auto input = [&](int row) { return reinterpret_cast<const LowBitInputBlock*>(rows[row] + start); };
    Sum sums[kRows][kVectors];
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      sums[row][0] = sums[row][1] = kInt8 ? (Sum)SplatWord(&input(row)->offset) : Sum{};
    }
    weights = AddWords(kind, weights, rows, start + sizeof(LowBitInputBlock), start + block_bytes, sums);

    Vec scales[kVectors], parts[kRows][kVectors];
    ReadFloats(weights, parameters.in_bfloat16, scales);
    ORTOLAN_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      const Sum sum = sums[i / kVectors][i % kVectors];
      parts[i / kVectors][i % kVectors] = kInt8 ? ToFloats((Words)sum) : (Vec)sum;
    }
    if (parameters.has_zeros) {
      Vec zeros[kVectors];
      ReadFloats(weights, parameters.in_bfloat16, zeros);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          parts[row][v] = MultiplyAdd(-zeros[v], Splat(input(row)->sum), parts[row][v]);
        }
      }
    }
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[row][v] = MultiplyAdd(parts[row][v], kInt8 ? scales[v] * input(row)->scale : scales[v], totals[row][v]);
      }
    }
  }
  Vec spilled[kRows * kVectors];
  ORTOLAN_UNROLL for (int i = 0; i < kRows * kVectors; ++i) spilled[i] = totals[i / kVectors][i % kVectors];
  StoreRows(product, spilled, first_row, kRows);
}

template <class Codes, class Sum>
void Multiply(const BlockProduct& block) {
  ForEachTile<kTileRows>(block.rows, [&]<int kRows>(int64_t row) { MultiplyTile<Codes, Sum, kRows>(block, row); });
}

template <class Codes, class Sum>
constexpr MicroKernel Describe() {
  constexpr bool kInt8 = std::is_same_v<Sum, Words>;
  // For both vectors. With few rows, reading a word takes half a cycle, and a block of 32 has one for its scale.
  constexpr double kCycles = kInt8 ? 0.3 : 1, kLoadCycles = 0.5 * kVectors * kLanes * (Codes::kBits + 1) / 32;
  return {.multiply = Multiply<Codes, Sum>,
          .tile_rows = kTileRows,
          .tile_columns = kVectors * kLanes,
          .vector_columns = kVectors * kLanes,
          .splits_depth = false,
          .left_bytes = kInt8 ? 1 : sizeof(float),
          .pack_left = PackLeft < kInt8 ? Codes::kBits : 0 >
          , .cycles_per_value = kCycles, .rows_per_load = kLoadCycles / kCycles, .pack_cycles = 1};
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LowBitKernels& CompiledFor<LowBitKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr LowBitKernels kFamily = {{Describe<IntegerCodes<4>, Vec>(), Describe<IntegerCodes<8>, Vec>()},
                                            {Describe<IntegerCodes<4>, Words>(), Describe<IntegerCodes<8>, Words>()},
                                            Describe<TableCodes, Vec>()};
  return kFamily;
}

}  // namespace ortolan
