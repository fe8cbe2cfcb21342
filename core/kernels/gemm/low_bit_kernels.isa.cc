#include "kernels/gemm/low_bit_kernels.h"

#include <type_traits>

#include "kernels/gemm/low_bit_inputs.h"
#include "kernels/simd/look_up.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kVectors = LowBitKernels::kPanelVectors, kPanelWords = kVectors * kLanes;
// Panels follow one another in memory, so these kernels prefetch at a fixed distance and need no hint from the driver.
// One page covers the latency of memory, which the hardware prefetcher pays again at the start of every page.
constexpr int kWordsAhead = 4096 / sizeof(uint32_t), kLineWords = kAlignment / sizeof(uint32_t);

// Whether users' machines run this table, so that it is worth more code.
#if defined(__wasm__)
constexpr bool kIsTuned = true;
#else
constexpr bool kIsTuned = kIsa != Isa::kBaseline;
#endif

// A turn of the inner loop takes eight values of each row, in steps of one float or of four integers.
constexpr int kTurnValues = 8;
template <int kDigits>
constexpr int kTurnSteps = kDigits == kAsFloats ? kTurnValues : kTurnValues / 4;

// A kind of weights says how many rows of words a turn reads, and gives the operands of each step, for the vector of
// columns whose words start at `from`: Values as floats counted from the middle code, and Bytes as four codes a lane.
template <int kWidth>
struct IntegerCodes {
  static constexpr int kBits = kWidth, kTurnRows = kBits / 4;
  static constexpr bool kPacked = true;

  explicit IntegerCodes(const LowBitParameters& /*parameters*/) {}

  // Has the code in its lowest bits.
  [[gnu::always_inline]] static Words Shifted(const uint32_t* from, int step) {
    return kBits == 4 ? LoadWords(from) >> (step % 4 * 8 + step / 4 * 4)
                      : LoadWords(from + step / 4 * kPanelWords) >> step % 4 * 8;
  }

  [[gnu::always_inline]] Vec Values(const uint32_t* from, int step) const {
    const Words codes = Shifted(from, step);
#if defined(__AVX512F__)
    if constexpr (kBits == 4) {
      return _mm512_maskz_permutexvar_ps(0xFFFF, (__m512i)codes, ToFloats((Words)LaneNumbers()) - 8);
    }
#endif
    return ToFloats(codes & ((1 << kBits) - 1)) - float{1 << (kBits - 1)};
  }

  [[gnu::always_inline]] Words Bytes(const uint32_t* from, int step) const {
    return kBits == 4 ? Shifted(from, 4 * step) & 0x0F0F0F0F : Shifted(from, 4 * step);
  }
};

struct TableCodes {
  static constexpr int kBits = 4, kTurnRows = 1;
  static constexpr bool kPacked = true;

  explicit TableCodes(const LowBitParameters& parameters)
      : table(reinterpret_cast<const uint32_t*>(parameters.table)) {}

  [[gnu::always_inline]] Vec Values(const uint32_t* from, int step) const {
    return (Vec)LookUp<LowBitKernels::kTableSize>(table, (IntVec)IntegerCodes<4>::Shifted(from, step));
  }

  const uint32_t* table;
};

// The operands themselves, and float32 scales and zero points, as Unpack leaves them.
template <int kSteps>
struct Unpacked {
  static constexpr int kBits = 4, kTurnRows = kSteps;
  static constexpr bool kPacked = false;

  explicit Unpacked(const LowBitParameters& /*parameters*/) {}

  [[gnu::always_inline]] Vec Values(const uint32_t* from, int step) const { return (Vec)Bytes(from, step); }
  [[gnu::always_inline]] Words Bytes(const uint32_t* from, int step) const {
    return LoadWords(from + step * kPanelWords);
  }
};

template <int kDigits, class Codes>
[[gnu::always_inline]] inline auto OperandOf(const Codes& kind, const uint32_t* from, int step) {
  if constexpr (kDigits == kAsFloats) {
    return kind.Values(from, step);
  } else {
    return kind.Bytes(from, step);
  }
}

template <class Codes>
[[gnu::always_inline]] inline void PrefetchTurn(const uint32_t* weights) {
  ORTOLAN_UNROLL for (int word = 0; Codes::kPacked && word < Codes::kTurnRows * kPanelWords; word += kLineWords) {
    __builtin_prefetch(weights + word + kWordsAhead);
  }
}

// Reads a row of scales or of zero points.
[[gnu::always_inline]] inline void ReadFloats(const uint32_t*& from, bool in_bfloat16, Vec (&to)[kVectors]) {
  const Words first = LoadWords(from);
  if (in_bfloat16) {
    to[0] = (Vec)(first << 16);
    to[1] = (Vec)(first & 0xFFFF0000);
    from += kLanes;
  } else {
    to[0] = (Vec)first;
    to[1] = (Vec)LoadWords(from + kLanes);
    from += kPanelWords;
  }
}

template <class Codes>
[[gnu::always_inline]] inline void ReadAndPrefetch(const uint32_t*& from, bool in_bfloat16, Vec (&to)[kVectors]) {
  if (Codes::kPacked) __builtin_prefetch(from + kWordsAhead);
  ReadFloats(from, Codes::kPacked && in_bfloat16, to);
}

// Adds the products of the values from byte `at` to byte `end` of each row. Each digit of a row has a line of sums of
// its own. Returns the weights that follow.
template <int kDigits, class Codes, class Sum, int kRows, int kLines>
[[gnu::always_inline]] inline const uint32_t* AddTurns(const Codes& kind, const uint32_t* weights,
                                                       const std::byte* const (&rows)[kRows], int64_t at, int64_t end,
                                                       Sum (&sums)[kLines][kVectors]) {
  constexpr int kTurnBytes = kTurnValues * kValueBytes<kDigits>, kSteps = kTurnSteps<kDigits>;
  if constexpr (Codes::kBits == 4 && kStepWords > 1 && std::is_same_v<Sum, Words>) {
    // Without a dot-product instruction, sums stay in pairs of int16 for as many values as cannot overflow them.
    constexpr int64_t kValues = 32;
    static_assert(kValues / 2 * 15 * 128 <= INT16_MAX);
    do {
      Halves parts[kLines][kVectors];
      ORTOLAN_UNROLL for (auto& line : parts) line[0] = line[1] = Halves{};
      weights = AddTurns<kDigits>(kind, weights, rows, at, Min(at + kValues, end), parts);
      ORTOLAN_UNROLL for (int line = 0; line < kLines; ++line) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[line][v] += Joined(parts[line][v]);
      }
    } while ((at += kValues) < end);
  } else {
    do {
      PrefetchTurn<Codes>(weights);
      ORTOLAN_UNROLL for (int step = 0; step < kSteps; ++step) {
        const decltype(OperandOf<kDigits>(kind, weights, step)) operands[] = {
            OperandOf<kDigits>(kind, weights, step), OperandOf<kDigits>(kind, weights + kLanes, step)};
        ORTOLAN_UNROLL for (int line = 0; line < kLines; ++line) {
          const std::byte* from = rows[line * kRows / kLines] + at + step * kTurnBytes / kSteps;
          ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
            Sum& sum = sums[line][v];
            if constexpr (kDigits == kAsFloats) {
              sum = MultiplyAdd(Splat(*reinterpret_cast<const float*>(from)), operands[v], sum);
            } else if constexpr (Codes::kBits == 4) {
              sum = DotSmall(sum, operands[v], SplatWord(from + 4 * (line % kDigits)));
            } else {
              sum = Dot(sum, AsUnsigned(operands[v]), AsSigned(SplatWord(from)));
            }
          }
        }
      }
      weights += Codes::kTurnRows * kPanelWords;
    } while ((at += kTurnBytes) < end);
  }
  return weights;
}

template <int kDigits>
int64_t InputBytes(const LowBitParameters& parameters) {
  return sizeof(LowBitInputBlock) + parameters.block * kValueBytes<kDigits>;
}

// Adds the products of some blocks to the totals [kRows, kVectors]. Returns the weights that follow.
template <class Codes, int kDigits, int kRows>
[[gnu::noinline]] const uint32_t* AddBlocks(const LowBitParameters& parameters, const uint32_t* weights,
                                            const std::byte* left, int64_t stride, int64_t blocks, Vec* totals) {
  using Sum = std::conditional_t<kDigits == kAsFloats, Vec, Words>;
  constexpr int kRowLines = Max(kDigits, 1);
  const Codes kind(parameters);
  const bool has_zeros = parameters.has_zeros, in_bfloat16 = parameters.in_bfloat16;
  const std::byte* rows[kRows];
  ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) rows[row] = left + row * stride;
  // The totals stay in registers if the sums leave room for them.
  constexpr bool kInRegisters = (kRowLines + 1) * kRows * kVectors <= kRegisters * 3 / 4;
  Vec held[kRows * kVectors];
  ORTOLAN_UNROLL for (int i = 0; kInRegisters && i < kRows * kVectors; ++i) held[i] = totals[i];
  const int64_t block_bytes = InputBytes<kDigits>(parameters);
  for (int64_t start = 0, end = blocks * block_bytes; start < end; start += block_bytes) {
    const auto input = [&](int row) { return reinterpret_cast<const LowBitInputBlock*>(rows[row] + start); };
    Sum sums[kRows * kRowLines][kVectors];
    ORTOLAN_UNROLL for (int line = 0; line < kRows * kRowLines; ++line) {
      const bool offset = kDigits != kAsFloats && line % kRowLines == 0;
      sums[line][0] = sums[line][1] = offset ? (Sum)SplatWord(&input(line / kRowLines)->offset) : Sum{};
    }
    weights = AddTurns<kDigits>(kind, weights, rows, start + sizeof(LowBitInputBlock), start + block_bytes, sums);

    Vec scales[kVectors], zeros[kVectors];
    ReadAndPrefetch<Codes>(weights, in_bfloat16, scales);
    const auto add = [&](bool with_zeros) __attribute__((always_inline)) {
      ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
        const Vec scale = Splat(input(row)->scale), sum_of_values = Splat(input(row)->sum);
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          Sum sum = sums[row * kRowLines][v];
          if constexpr (kDigits == kAsDigits) sum += (sums[3 * row + 1][v] << 8) + (sums[3 * row + 2][v] << 16);
          Vec part = kDigits == kAsFloats ? (Vec)sum : ToFloats((Words)sum);
          if (with_zeros) part = MultiplyAdd(-zeros[v], sum_of_values, part);
          Vec& total = kInRegisters ? held[row * kVectors + v] : totals[row * kVectors + v];
          total = MultiplyAdd(part, kDigits == kAsFloats ? scales[v] : scales[v] * scale, total);
        }
      }
    };
    if (has_zeros) {
      ReadAndPrefetch<Codes>(weights, in_bfloat16, zeros);
      add(true);
    } else {
      add(false);
    }
    // Without this barrier, gcc would take the totals into registers and spill the sums.
    if (!kInRegisters) asm volatile("" ::: "memory");
  }
  ORTOLAN_UNROLL for (int i = 0; kInRegisters && i < kRows * kVectors; ++i) totals[i] = held[i];
  return weights;
}

// Returns the weights that follow.
template <class Codes, int kDigits>
[[gnu::noinline]] const uint32_t* Unpack(const LowBitParameters& parameters, const uint32_t* weights, int64_t blocks,
                                         Vec* to) {
  const Codes kind(parameters);
  for (; blocks > 0; --blocks) {
    for (int64_t k = parameters.block; k > 0; k -= kTurnValues, weights += Codes::kTurnRows * kPanelWords) {
      PrefetchTurn<Codes>(weights);
      ORTOLAN_UNROLL for (int i = 0; i < kTurnSteps<kDigits> * kVectors; ++i) {
        *to++ = (Vec)OperandOf<kDigits>(kind, weights + i % kVectors * kLanes, i / kVectors);
      }
    }
    for (int row = 0; row < (parameters.has_zeros ? 2 : 1); ++row) {
      Vec floats[kVectors];
      ReadAndPrefetch<Codes>(weights, parameters.in_bfloat16, floats);
      for (const Vec vector : floats) *to++ = vector;
    }
  }
  return weights;
}

Vec LoadStrided(const float* from, int64_t stride, int count) {
  if (stride == 1) return LoadFirst(from, count);
  Vec values{};
#pragma GCC unroll 1
  for (int lane = 0; lane < count; ++lane) values[lane] = from[lane * stride];
  return values;
}

// Digits are exact only to half of their block's scale. That is far below a result's own rounding, unless huge inputs
// met weights of zero. So a row in which some result is not well above that error, or is NaN, is computed again in
// floats. About one in 500 is, since some results are near zero by chance.
class DigitCheck {
 public:
  explicit DigitCheck(const BlockProduct& product)
      : product_(product), parameters_(*static_cast<const LowBitParameters*>(product.parameters)) {}

  void Apply(int64_t row, Vec* totals) {
    if (!measured_) Measure();
    const auto* last = static_cast<const std::byte*>(product_.a.data) + row * product_.a.stride +
                       (product_.depth - 1) * InputBytes<kAsDigits>(parameters_);
    const float scale = reinterpret_cast<const LowBitInputBlock*>(last)->largest_scale;
    const auto is_clear = [&](int v) { return Magnitudes(totals[v]) - least_[v] * scale >= 0; };
    if (AnyLane(~(is_clear(0) & is_clear(1)))) Recompute(row, totals);
  }

 private:
  // The error is some 5 to 20 times the product of the largest scales.
  static constexpr float kLeastResult = 4096;

  // This waits for the first row, after which the scales are in the cache.
  void Measure() {
    const auto* weights = static_cast<const uint32_t*>(product_.b.data);
    for (int64_t block = 0; block < product_.depth; ++block) {
      Vec scales[kVectors], zeros[kVectors];
      weights += parameters_.block / kTurnValues * kPanelWords;
      ReadFloats(weights, parameters_.in_bfloat16, scales);
      if (parameters_.has_zeros) ReadFloats(weights, parameters_.in_bfloat16, zeros);
      for (int v = 0; v < kVectors; ++v) least_[v] = Max(least_[v], Magnitudes(scales[v]) * kLeastResult);
    }
    measured_ = true;
  }

  [[gnu::noinline]] void Recompute(int64_t row, Vec* totals) const {
    const MatrixView& left = parameters_.left;
    const float* x = left.data + (product_.row + row) * left.row_stride;
    const auto* weights = static_cast<const uint32_t*>(product_.b.data);
    totals[0] = totals[1] = Vec{};
    for (int64_t first = 0; first < left.columns; first += parameters_.block) {
      struct {
        LowBitInputBlock header;
        float values[LowBitKernels::kLongestBlock];
      } input;
      Vec sum{};
      for (int64_t k = 0, count = Min(parameters_.block, left.columns - first); k < parameters_.block; k += kLanes) {
        const Vec values =
            k < count ? LoadStrided(x + (first + k) * left.column_stride, left.column_stride, LanesBefore(count, k))
                      : Vec{};
        Store(input.values + k, values);
        sum += values;
      }
      input.header = {.scale = 1, .sum = SumOfLanes(sum)};
      weights = AddBlocks<IntegerCodes<4>, kAsFloats, 1>(parameters_, weights,
                                                         reinterpret_cast<const std::byte*>(&input), 0, 1, totals);
    }
  }

  const BlockProduct& product_;
  const LowBitParameters& parameters_;
  Vec least_[kVectors] = {};
  bool measured_ = false;
};

[[gnu::noinline]] void StoreRows(const BlockProduct& block, const Vec* totals, int64_t first_row, int rows) {
  const Epilogue epilogue = block.epilogue;
  auto* const c = static_cast<float*>(block.c);
  const int64_t columns = block.columns, stride = block.c_stride;
#pragma GCC unroll 1
  for (int64_t row = first_row; row < first_row + rows; ++row, totals += kVectors) {
    if (columns == kPanelWords) [[likely]] {
      Vec whole[1][kVectors] = {{totals[0], totals[1]}};
      StoreTile<false>(whole, epilogue, c, {row * stride, 0, 0, kLanes});
      continue;
    }
#pragma GCC unroll 1
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vec part[1][1] = {{totals[column / kLanes]}};
      StoreTile<true>(part, epilogue, c, {row * stride + column, column, 0, LanesBefore(columns, column)});
    }
  }
}

// Few rows decode the weights in registers. Many rows unpack them once, a few blocks at a time, into a buffer in the
// level-1 cache, which each tile of rows then reads. Both add in the same order.
template <class Codes, int kDigits>
class LowBitKernel {
  // Twelve sums keep two multiply-add units busy, and with 32 registers their totals fit too. With 16, a tile that
  // decodes, or that needs a register for products of integers, has room for eight.
  static constexpr int kDecodingRows = kDigits == kAsDigits ? (kRegisters == 32 ? 3 : 2) : kRegisters == 32 ? 6 : 4;
  static constexpr int kTileRows = kDigits == kAsFloats ? 6 : kDecodingRows;
  // Where a dot product is one instruction, a tile that decodes reaches 95% of the peak (on a Zen 4). 8-bit
  // codes need no decoding to meet int8.
  static constexpr bool kUnpacks = kIsTuned && (kDigits == kAsFloats || (Codes::kBits == 4 && kStepWords > 1));
  // The buffer holds 128 floats of each of 32 columns, with their scales. The totals of 120 rows fill the rest of the
  // smallest level-1 cache. Unpacking costs as much as multiplying two or three rows, which 24 rows earn back.
  static constexpr int64_t kBufferVectors = (18 << 10) / sizeof(Vec);
  static constexpr int64_t kFewestUnpackingRows = 24, kMostUnpackingRows = 120;

 public:
  static constexpr MicroKernel Describe() {
    // For both vectors. With few rows, reading a word takes half a cycle, and a block of 32 has one for its scale.
    constexpr double kCycles = kDigits == kAsFloats ? 1 : 0.05 + 0.25 * kDigits;
    constexpr double kLoadCycles = 0.5 * kPanelWords * (Codes::kBits + 1) / 32;
    return {.multiply = [](const BlockProduct& product) { LowBitKernel(product).Multiply(); },
            .tile_rows = kTileRows,
            .tile_columns = kPanelWords,
            .vector_columns = kPanelWords,
            .splits_depth = false,
            .left_bytes = kValueBytes<kDigits>,
            .pack_left = PackLowBitInputs<kDigits>,
            .cycles_per_value = kCycles,
            .rows_per_load = kLoadCycles / kCycles,
            .pack_cycles = 0.5};
  }

 private:
  explicit LowBitKernel(const BlockProduct& product)
      : product_(product), parameters_(*static_cast<const LowBitParameters*>(product.parameters)), check_(product) {}

  void Multiply() {
    int64_t row = 0;
    if constexpr (kUnpacks) {
      const int64_t vectors = (parameters_.block / kTurnValues * kTurnSteps<kDigits> + 2) * kVectors;
      while (product_.rows - row >= kFewestUnpackingRows && vectors <= kBufferVectors) {
        const int64_t rows = Min(product_.rows - row, kMostUnpackingRows) / kTileRows * kTileRows;
        MultiplyUnpacking(row, rows, kBufferVectors / vectors);
        row += rows;
      }
    }
    ForEachTile<kDecodingRows>(product_.rows - row, [&]<int kRows>(int64_t ahead) {
      Vec totals[kRows * kVectors];
      ORTOLAN_UNROLL for (Vec& total : totals) total = Vec{};
      AddBlocks<Codes, kDigits, kRows>(parameters_, weights(), Left(row + ahead), product_.a.stride, product_.depth,
                                       totals);
      Finish(row + ahead, kRows, totals);
    });
  }

  [[gnu::noinline]] void MultiplyUnpacking(int64_t first_row, int64_t rows, int64_t most_blocks) {
    Vec buffer[kBufferVectors], all_totals[kMostUnpackingRows * kVectors];
    const uint32_t* packed = weights();
    const int64_t depth = product_.depth, parts = (depth + most_blocks - 1) / most_blocks;
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t first = depth * part / parts, blocks = depth * (part + 1) / parts - first;
      const uint32_t* const start = packed;
      packed = Unpack<Codes, kDigits>(parameters_, start, blocks, buffer);
      // Unpacking is too quick to hide the wait for memory, so each tile prefetches a slice of what comes next.
      const int64_t words = packed - start, slice = words * kTileRows / rows + 1;
      for (int64_t row = 0, fetched = kWordsAhead, due = kWordsAhead; row < rows; row += kTileRows) {
        for (due = Min(due + slice, words); fetched < due; fetched += kLineWords)
          __builtin_prefetch(packed + fetched, 0, 2);
        Vec* totals = all_totals + (parts > 1 ? row * kVectors : 0);
        ORTOLAN_UNROLL for (int i = 0; i < kTileRows * kVectors; ++i) {
          if (part == 0) totals[i] = Vec{};
        }
        AddBlocks<Unpacked<kTurnSteps<kDigits>>, kDigits, kTileRows>(
            parameters_, reinterpret_cast<const uint32_t*>(buffer),
            Left(first_row + row) + first * InputBytes<kDigits>(parameters_), product_.a.stride, blocks, totals);
        if (part + 1 == parts) Finish(first_row + row, kTileRows, totals);
      }
    }
  }

  [[gnu::noinline]] void Finish(int64_t first_row, int rows, Vec* totals) {
    if constexpr (kDigits == kAsDigits) {
#pragma GCC unroll 1
      for (int row = 0; row < rows; ++row) check_.Apply(first_row + row, totals + row * kVectors);
    }
    StoreRows(product_, totals, first_row, rows);
  }

  const uint32_t* weights() const { return static_cast<const uint32_t*>(product_.b.data); }
  const std::byte* Left(int64_t row) const {
    return static_cast<const std::byte*>(product_.a.data) + row * product_.a.stride;
  }

  const BlockProduct& product_;
  const LowBitParameters& parameters_;
  DigitCheck check_;
};

void DecodeRun(const TableCodeList& given, int64_t first, int64_t count, float* to) {
  const TableCodeList list = given;
  const auto* table = reinterpret_cast<const uint32_t*>(list.table);
  const IntVec lanes = LaneNumbers(), is_high = ((lanes + static_cast<int32_t>(first % 2)) & 1) == 0;
  for (int64_t at = first, end = first + count; at < end; at += kLanes, to += kLanes) {
    const int wanted = LanesBefore(end, at);
    const auto bytes = (Vec)LoadBytes(list.codes + (at >> 1), LanesBefore(list.bytes, at >> 1));
    const auto pairs = (IntVec)(first % 2 == 0 ? Shuffle<[](int lane) { return lane / 2; }>(bytes, bytes)
                                               : Shuffle<[](int lane) { return (lane + 1) / 2; }>(bytes, bytes));
    const auto levels = (Vec)LookUp<LowBitKernels::kTableSize>(table, is_high ? pairs >> 4 : pairs);
    // A vector lies in at most two blocks.
    const int64_t last_block = (at + wanted - 1) >> list.block_bits;
    const auto earlier = static_cast<int32_t>(Max<int64_t>((last_block << list.block_bits) - at, 0));
    const Vec scales = lanes < earlier ? Splat(list.scales[at >> list.block_bits]) : Splat(list.scales[last_block]);
    StorePart(to, levels * scales, wanted < kLanes, wanted);
  }
}

// Digits pay only where a dot product is one instruction.
constexpr int kExactly = std::is_same_v<decltype(AsSigned(Words{})), Words> ? kAsDigits : kAsFloats;

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LowBitKernels& CompiledFor<LowBitKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr LowBitKernels kFamily = {
      {LowBitKernel<IntegerCodes<4>, kExactly>::Describe(), LowBitKernel<IntegerCodes<8>, kAsFloats>::Describe()},
      {LowBitKernel<IntegerCodes<4>, kAsInt8>::Describe(), LowBitKernel<IntegerCodes<8>, kAsInt8>::Describe()},
      LowBitKernel<TableCodes, kAsFloats>::Describe(),
      DecodeRun};
  return kFamily;
}

}  // namespace ortolan
