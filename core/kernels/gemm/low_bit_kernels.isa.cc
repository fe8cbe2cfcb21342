#include "kernels/gemm/low_bit_kernels.h"

#include "base/memory/allocator.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kVectors = LowBitLayout::kPanelVectors;
// Each result takes two registers: one for the sum of the current block, and one for the total.
constexpr int kTileRows = kRegisters == 32 ? 6 : 4;
// Enough to cover the latency of memory, which the processor's own prefetcher pays again at every page.
constexpr int kWordsAhead = 1024, kLineWords = kAlignment / sizeof(uint32_t);

int LanesLeft(int64_t count) { return static_cast<int>(Max<int64_t>(0, Min<int64_t>(kLanes, count))); }

// `count` values exist, and zeros fill the block.
InputBlock CopyBlock(const LowBitLayout& layout, const float* x, int64_t count, float* to) {
  Vec sum{};
  for (int64_t k = 0; k < layout.block; k += kLanes) {
    const Vec values = k < count ? LoadFirst(x + k, LanesLeft(count - k)) : Vec{};
    StoreFirst(to + k, values, LanesLeft(layout.block - k));
    sum += values;
  }
  return {1, 0, SumOfLanes(sum)};
}

InputBlock RoundBlock(const LowBitLayout& layout, const float* x, int64_t count, uint8_t* to) {
  // Compared as integers, NaN is the largest, and so reaches the results through the scale.
  const auto larger = [](Vec a, Vec b) { return (IntVec)a > (IntVec)b ? a : b; };
  Vec sizes{}, sum{};
  for (int64_t k = 0; k < count; k += kLanes) {
    sizes = larger(sizes, (Vec)((IntVec)LoadFirst(x + k, LanesLeft(count - k)) & INT32_MAX));
  }
  const float largest = FoldLanes(sizes, larger)[0], inverse = 127 / largest;
  const bool usable = inverse > 0 && inverse <= __FLT_MAX__;
  for (int64_t k = 0; k < layout.block; k += kLanes) {
    const Vec levels = (usable && k < count ? LoadFirst(x + k, LanesLeft(count - k)) * inverse : Vec{}) + kIntegerMaker;
    StoreBytes(to + k, (Words)levels, LanesLeft(layout.block - k));
    sum += levels - kIntegerMaker;
  }
  const float total = SumOfLanes(sum);
  return {largest / 127, static_cast<int32_t>(total) * (layout.bits == 4 ? -8 : kUnsignedShift - 128), total};
}

void Prepare(const LowBitLayout& shared_layout, const float* x, int64_t depth, std::byte* row) {
  const LowBitLayout layout = shared_layout;
  for (int64_t first = 0; first < depth; first += layout.block) {
    const int64_t count = Min(layout.block, depth - first);
    std::byte* values = row + sizeof(InputBlock);
    *reinterpret_cast<InputBlock*>(row) = layout.rounds
                                              ? RoundBlock(layout, x + first, count, reinterpret_cast<uint8_t*>(values))
                                              : CopyBlock(layout, x + first, count, reinterpret_cast<float*>(values));
    row = values + layout.block * (layout.rounds ? 1 : sizeof(float));
  }
}

// Code k of each word, less the middle one.
template <int kBits>
[[gnu::always_inline]] inline Vec Centered(Words codes, int k) {
  codes >>= k % 4 * 8 + k / 4 * 4;
#if defined(__AVX512F__)
  if constexpr (kBits == 4)
    return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)codes, ToFloats((Words)LaneNumbers()) - 8);
#endif
  return ToFloats(codes & ((1 << kBits) - 1)) - float{1 << (kBits - 1)};
}

// Adds the products of one word of codes for each column, and the values that start `at` bytes into each row.
template <int kBits, int kRows>
[[gnu::always_inline]] inline void AddWord(const uint32_t* weights, const std::byte* const (&rows)[kRows], int64_t at,
                                           Vec (&sums)[kRows][kVectors]) {
  const Words codes[] = {LoadWords(weights), LoadWords(weights + kLanes)};
  ORTOLAN_UNROLL for (int k = 0; k < 32 / kBits; ++k) {
    const Vec first = Centered<kBits>(codes[0], k), second = Centered<kBits>(codes[1], k);
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      const Vec value = Splat(reinterpret_cast<const float*>(rows[row] + at)[k]);
      sums[row][0] = MultiplyAdd(value, first, sums[row][0]);
      sums[row][1] = MultiplyAdd(value, second, sums[row][1]);
    }
  }
}

template <int kBits, int kRows, class Integers>
[[gnu::always_inline]] inline void AddWord(const uint32_t* weights, const std::byte* const (&rows)[kRows], int64_t at,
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

// The same for all values from `at` to `end`. Gives the weights that follow.
template <int kBits, class Sum, int kRows>
[[gnu::always_inline]] inline const uint32_t* AddWords(const uint32_t* weights, const std::byte* const (&rows)[kRows],
                                                       int64_t at, int64_t end, Sum (&sums)[kRows][kVectors]) {
  if constexpr (kBits == 4 && kStepWords > 1 && std::is_same_v<Sum, Words>) {
    constexpr int64_t kValues = 32;  // Each int16 takes half of them.
    static_assert(kValues / 2 * 15 * 128 <= INT16_MAX);
    do {
      Halves parts[kRows][kVectors];
      ORTOLAN_UNROLL for (auto& row : parts) row[0] = row[1] = Halves{};
      weights = AddWords<kBits>(weights, rows, at, Min(at + kValues, end), parts);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] += Joined(parts[row][v]);
      }
    } while ((at += kValues) < end);
  } else {
    do {
      ORTOLAN_UNROLL for (int word = 0; word < kVectors * kLanes; word += kLineWords) {
        __builtin_prefetch(weights + word + kWordsAhead);
      }
      AddWord<kBits>(weights, rows, at, sums);
      weights += kVectors * kLanes;
    } while ((at += 32 / kBits * (std::is_same_v<Sum, Vec> ? sizeof(float) : 1)) < end);
  }
  return weights;
}

[[gnu::always_inline]] inline void ReadParameters(const uint32_t*& from, bool narrow, Vec (&to)[kVectors]) {
  __builtin_prefetch(from + kWordsAhead);
  const Words first = LoadWords(from);
  to[0] = (Vec)(narrow ? first << 16 : first);
  to[1] = (Vec)(narrow ? first & 0xFFFF0000 : LoadWords(from + kLanes));
  from += narrow ? kLanes : kVectors * kLanes;
}

[[gnu::noinline]] void StoreRows(const LowBitPanel& panel, const Vec* totals, int64_t first_row, int rows) {
  const Epilogue epilogue = panel.epilogue;
  for (int64_t column = 0; column < panel.columns; column += kLanes) {
    for (int row = 0; row < rows; ++row) {
      Vec total[1][1] = {{totals[row * kVectors + column / kLanes]}};
      const int64_t offset = (first_row + row) * panel.c_stride + column;
      StoreTile<true>(total, epilogue, panel.c, {offset, column, 0, LanesLeft(panel.columns - column)});
    }
  }
}

// `Sum` is Words for rounded inputs, and else Vec.
template <int kBits, class Sum, int kRows>
void MultiplyTile(const LowBitLayout& layout, const LowBitPanel& panel, int64_t first_row) {
  constexpr bool kRounds = std::is_same_v<Sum, Words>;
  constexpr int64_t kValueBytes = kRounds ? 1 : sizeof(float);
  const std::byte* rows[kRows];
  Vec totals[kRows][kVectors];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
    rows[row] = panel.x + (first_row + row) * panel.x_stride;
    totals[row][0] = totals[row][1] = Vec{};
  }
  const uint32_t* weights = panel.weights;
  const int64_t block_bytes = sizeof(InputBlock) + layout.block * kValueBytes;
  for (int64_t start = 0, end = layout.blocks * block_bytes; start < end; start += block_bytes) {
    const auto input = [&](int row) { return reinterpret_cast<const InputBlock*>(rows[row] + start); };
    Sum sums[kRows][kVectors];
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      sums[row][0] = sums[row][1] = kRounds ? (Sum)SplatWord(&input(row)->start) : Sum{};
    }
    weights = AddWords<kBits>(weights, rows, start + sizeof(InputBlock), start + block_bytes, sums);

    Vec scales[kVectors], parts[kRows][kVectors];
    ReadParameters(weights, layout.narrow, scales);
    ORTOLAN_UNROLL for (int i = 0; i < kRows * kVectors; ++i) {
      const Sum sum = sums[i / kVectors][i % kVectors];
      parts[i / kVectors][i % kVectors] = kRounds ? ToFloats((Words)sum) : (Vec)sum;
    }
    if (layout.has_zeros) {
      Vec zeros[kVectors];
      ReadParameters(weights, layout.narrow, zeros);
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          parts[row][v] = MultiplyAdd(-zeros[v], Splat(input(row)->sum), parts[row][v]);
        }
      }
    }
    ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[row][v] =
            MultiplyAdd(parts[row][v], kRounds ? scales[v] * input(row)->scale : scales[v], totals[row][v]);
      }
    }
  }
  Vec spilled[kRows * kVectors];
  ORTOLAN_UNROLL for (int i = 0; i < kRows * kVectors; ++i) spilled[i] = totals[i / kVectors][i % kVectors];
  StoreRows(panel, spilled, first_row, kRows);
}

template <int kBits, class Sum>
void MultiplyRows(const LowBitLayout& layout, const LowBitPanel& panel) {
  int64_t row = 0;
  for (; row + kTileRows <= panel.rows; row += kTileRows) MultiplyTile<kBits, Sum, kTileRows>(layout, panel, row);
  for (; row + 2 <= panel.rows; row += 2) MultiplyTile<kBits, Sum, 2>(layout, panel, row);
  if (row < panel.rows) MultiplyTile<kBits, Sum, 1>(layout, panel, row);
}

void Multiply(const LowBitLayout& layout, const LowBitPanel& panel) {
  if (layout.bits == 4) return (layout.rounds ? MultiplyRows<4, Words> : MultiplyRows<4, Vec>)(layout, panel);
  (layout.rounds ? MultiplyRows<8, Words> : MultiplyRows<8, Vec>)(layout, panel);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LowBitKernels& CompiledFor<LowBitKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr LowBitKernels kFamily = {ORTOLAN_ISA::kLanes, ORTOLAN_ISA::Prepare, ORTOLAN_ISA::Multiply};
  return kFamily;
}

}  // namespace ortolan
