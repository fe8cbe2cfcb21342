#pragma once

// The int8 micro-kernel for WebAssembly, which has no dot product of whole bytes. It has two exact methods, and chooses
// for each tile of rows.
//
//  - In pairs: both operands are widened to int16, a part of the panel once for all rows, and each row once for all
//    columns. The panel is wider than a tile for that reason.
//  - In a window: relaxed SIMD's dot product is defined if one operand has 7 bits. Most inputs lie within 64 of their
//    zero point, so an input is split as x = base + low + rest, with `low` from 0 to 127. The few words that have a
//    rest get a product of their own. Where the processor has no instruction for the whole dot product, the products
//    of two words are first added in int16, if the weights are small enough for that.

#include "kernels/gemm/int8_kernels.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {

class Int8WasmKernel {
 public:
  // A tile whose products need registers of their own has at most kShortRows.
#if defined(__wasm_relaxed_simd__)
  static constexpr int kRows = 6, kShortRows = 3;
#else
  static constexpr int kRows = 4, kShortRows = 4;
#endif
  static constexpr int kColumns = kMostPanelColumns;

  static void Multiply(const BlockProduct& block) {
    const auto& parameters = *static_cast<const Int8Parameters*>(block.parameters);
    const auto* rows = static_cast<const uint8_t* const*>(block.a.data);
    const auto* weights = static_cast<const uint32_t*>(block.b.data);
    const auto width = static_cast<int>(block.b.stride), count = static_cast<int>(block.rows);
    const int base = Min(Max(static_cast<int>(parameters.output.input_zero) - 64, 0), 128);
    auto* c = static_cast<uint32_t*>(block.c);
    for (int at = 0; at < count * kColumns; at += kLanes) StoreWords(c + at, Words{});
    for (int64_t run = 0; run < block.a.runs; ++run) {
      for (int64_t first = 0; first < block.depth; first += kWords) {
        const auto words = static_cast<int>(Min<int64_t>(kWords, block.depth - first));
        AddPart({static_cast<intptr_t>(parameters.run_offsets[run] + 4 * first), weights, words, width, base}, rows,
                count, c);
        weights += words * width;
      }
    }
  }

 private:
  // A tile may reach one vector past the panel, into columns of the sums that nothing reads.
  static constexpr int kVectors = 2, kTileColumns = kVectors * kLanes;
  static constexpr int kWords = 96;
  // Fewer rows do not repay widening the weights in memory.
  static constexpr int kFewestRows = 3;
  // A word with a rest costs about as much as the window saves on this many.
  static constexpr int kWordsPerRest = 6;

  // A stretch of the depth.
  struct Part {
    intptr_t offset;  // From the start of a row.
    const uint32_t* weights;
    int words, width, base;

    int StepToSecondVector(int column) const { return column + kLanes < width ? kLanes : 0; }
  };

  // In pairs, a word becomes two: its values 0 and 1, and then 2 and 3.
  using Panel = Words[kColumns / kTileColumns][2 * kWords][kVectors];
  using Inputs = uint32_t[kRows][2 * kWords];

  // Adds product(inputs, weights) over `words` to a tile of sums, in steps of kStep words.
  template <int kHeight, int kStep = 1, class Product>
  [[gnu::always_inline]] static void AddTile(const uint32_t* x, const uint32_t* weights, int second_vector, int stride,
                                             int words, const uint32_t* addends, uint32_t* c, Product product) {
    Words sums[kHeight][kVectors];
    ORTOLAN_UNROLL for (int row = 0; row < kHeight; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[row][v] = LoadWords(c + row * kColumns + v * kLanes);
        if (addends != nullptr) sums[row][v] += LoadWords(addends + v * kLanes);
      }
    }
    const uint32_t* const end = x + words;
    do {
      KeepApart(x, weights);
      Words factors[kVectors][kStep], values[kStep];
      ORTOLAN_UNROLL for (int k = 0; k < kStep; ++k) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) factors[v][k] =
            LoadWords(weights + k * stride + v * second_vector);
      }
      ORTOLAN_UNROLL for (int row = 0; row < kHeight; ++row) {
        ORTOLAN_UNROLL for (int k = 0; k < kStep; ++k) values[k] = SplatWord(x + row * 2 * kWords + k);
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) sums[row][v] = product(sums[row][v], values, factors[v]);
      }
      weights += kStep * stride;
    } while ((x += kStep) != end);
    ORTOLAN_UNROLL for (int row = 0; row < kHeight; ++row) {
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) StoreWords(c + row * kColumns + v * kLanes, sums[row][v]);
    }
  }

  // Adds the product of one word to a row of sums.
  [[gnu::always_inline]] static void AddWord(const Part& part, int word, const Widened& inputs, uint32_t* c) {
    const uint32_t* weights = part.weights + word * part.width;
    for (int at = 0; at < part.width; at += kLanes) {
      StoreWords(c + at, Dot(LoadWords(c + at), inputs, AsSigned(LoadWords(weights + at))));
    }
  }

  [[gnu::noinline]] static void AddRow(const Part& part, const uint8_t* row, uint32_t* c) {
    for (int word = 0; word < part.words; ++word) AddWord(part, word, AsUnsigned(SplatWord(row + 4 * word)), c);
  }

  [[gnu::noinline]] static void WidenWeights(const Part& part, Panel& panel) {
    for (int column = 0; column < part.width; column += kTileColumns) {
      const uint32_t* from = part.weights + column;
      auto* to = panel[column / kTileColumns];
      for (int word = 0; word < part.words; ++word, from += part.width, to += 2) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const auto halves = (Halves)LoadWords(from + v * part.StepToSecondVector(column));
          const auto bytes = (v128_t)__builtin_shufflevector(halves, halves, 0, 2, 4, 6, 1, 3, 5, 7);
          to[0][v] = (Words)wasm_i16x8_extend_low_i8x16(bytes);
          to[1][v] = (Words)wasm_i16x8_extend_high_i8x16(bytes);
        }
      }
    }
  }

  template <int kHeight>
  [[gnu::noinline]] static void AddInPairs(const Part& part, const Panel& panel, const uint8_t* const* rows,
                                           uint32_t* c) {
    alignas(Words) Inputs inputs;
    for (int row = 0; row < kHeight; ++row) {
      const uint8_t* from = rows[row] + part.offset;
      int word = 0;
      for (; word + 2 <= part.words; word += 2)
        wasm_v128_store(&inputs[row][2 * word], wasm_u16x8_load8x8(from + 4 * word));
      if (word < part.words) {
        wasm_v128_store(&inputs[row][2 * word], wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from + 4 * word)));
      }
    }
    const auto by_pairs = [](Words sum, const Words* x, const Words* w) {
      return InOrder(sum + MultiplyPairs(*x, *w));
    };
    constexpr int kShort = Min(kHeight, kShortRows);
    for (int column = 0; column < part.width; column += kTileColumns) {
      const auto* weights = reinterpret_cast<const uint32_t*>(panel[column / kTileColumns]);
      for (int row = 0; row < kHeight; row += kShort) {
        AddTile<kShort>(inputs[row], weights, kLanes, kTileColumns, 2 * part.words, nullptr,
                        c + row * kColumns + column, by_pairs);
      }
    }
  }

#if defined(__wasm_relaxed_simd__)
  // The sums of neighbouring products, for inputs below 128.
  [[gnu::always_inline]] static Halves HalfDot(Words x, Words w) {
    return (Halves)wasm_i16x8_relaxed_dot_i8x16_i7x16((v128_t)w, (v128_t)x);
  }

  // x86 without VNNI gives itself away by saturating. The answer chooses between methods that have the same results.
  static bool DotGoesThroughHalves() {
    return DotSmall(Words{}, InOrder(~Words{}), InOrder(Words{} + 0x7F7F7F7F))[0] == 2 * INT16_MAX;
  }

  // What the window needs to know about the weights of a part.
  struct Columns {
    alignas(Words) uint32_t times_base[kColumns];
    bool through_halves = DotGoesThroughHalves();
    bool takes_two[kColumns / kTileColumns];  // Whether the products of two words fit those halves, for each tile.
  };

  [[gnu::noinline]] static void Examine(const Part& part, Columns& columns) {
    // Four products fit an int16 if the positive weights among them total at most this, and so do the negative ones.
    constexpr int16_t kMostWeight = INT16_MAX / 127;
    const bool wants_two = columns.through_halves && part.words % 2 == 0;
    const Words ones = Words{} + 0x01010101;
    for (int column = 0; column < part.width; column += kTileColumns) {
      v128_t largest{};
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        const uint32_t* weights = part.weights + column + v * part.StepToSecondVector(column);
        Words total{};
        if (wants_two) {
          for (int word = 0; word < part.words; word += 2, weights += 2 * part.width) {
            const Words first = LoadWords(weights), second = LoadWords(weights + part.width);
            const auto positive = [](Words w) { return (Words)wasm_i8x16_max((v128_t)w, v128_t{}); };
            const Halves all = HalfDot(ones, first) + HalfDot(ones, second);
            const Halves above = HalfDot(ones, positive(first)) + HalfDot(ones, positive(second));
            largest = wasm_i16x8_max(largest, wasm_i16x8_max((v128_t)above, (v128_t)(above - all)));
            total += Joined(all);
          }
        } else {
          for (int word = 0; word < part.words; ++word)
            total = DotSmall(total, ones, LoadWords(weights + word * part.width));
        }
        StoreWords(columns.times_base + column + v * kLanes, total * part.base);
      }
      columns.takes_two[column / kTileColumns] =
          wants_two && !wasm_v128_any_true((v128_t)((Halves)largest > kMostWeight));
    }
  }

  template <int kHeight>
  [[gnu::always_inline]] static void MultiplyLow(const Part& part, const Columns& columns, const Inputs& inputs,
                                                 uint32_t* c) {
    // V8 would make this constant anew for each product, as it does inside the whole dot product.
    const Words ones = InOrder(Words{} + 0x00010001);
    const auto by_two = [ones](Words sum, const Words* x, const Words* w) {
      return InOrder(sum + MultiplyPairs((Words)(HalfDot(x[0], w[0]) + HalfDot(x[1], w[1])), ones));
    };
    const auto by_one = [ones](Words sum, const Words* x, const Words* w) {
      return InOrder(sum + MultiplyPairs((Words)HalfDot(*x, *w), ones));
    };
    const auto by_dots = [](Words sum, const Words* x, const Words* w) { return DotSmall(sum, *x, *w); };
    for (int column = 0; column < part.width; column += kTileColumns) {
      const uint32_t *weights = part.weights + column, *addends = columns.times_base + column;
      const int second = part.StepToSecondVector(column);
      if (!columns.through_halves) {
        AddTile<kHeight>(inputs[0], weights, second, part.width, part.words, addends, c + column, by_dots);
        continue;
      }
      constexpr int kShort = Min(kHeight, kShortRows);
      for (int row = 0; row < kHeight; row += kShort) {
        uint32_t* sums = c + row * kColumns + column;
        if (!columns.takes_two[column / kTileColumns]) {
          AddTile<kShort>(inputs[row], weights, second, part.width, part.words, addends, sums, by_one);
        } else if (part.width == kColumns) {  // Constant strides make the addresses free.
          AddTile<kShort, 2>(inputs[row], weights, kLanes, kColumns, part.words, addends, sums, by_two);
        } else {
          AddTile<kShort, 2>(inputs[row], weights, second, part.width, part.words, addends, sums, by_two);
        }
      }
    }
  }

  // Returns false, having added nothing, if too many words have a rest.
  template <int kHeight>
  [[gnu::noinline]] static bool AddInWindow(const Part& part, const Columns& columns, const uint8_t* const* rows,
                                            uint32_t* c) {
    const v128_t lowest = wasm_u8x16_splat(part.base), highest = wasm_u8x16_splat(part.base + 127);
    const auto clamped = [=](v128_t x) { return wasm_u8x16_min(wasm_u8x16_max(x, lowest), highest); };
    alignas(Words) Inputs inputs;
    struct Rest {
      uint16_t row, word;
    } rests[kRows * kWords];
    int count = 0;
    for (int row = 0; row < kHeight; ++row) {
      const uint8_t* from = rows[row] + part.offset;
      const auto split = [&](int word, v128_t x) __attribute__((always_inline)) {
        const v128_t inside = clamped(x);
        wasm_v128_store(&inputs[row][word], wasm_i8x16_sub(inside, lowest));
        for (uint32_t outside = wasm_i32x4_bitmask(wasm_i32x4_eq(x, inside)) ^ 15; outside != 0;
             outside &= outside - 1) {
          rests[count++] = {static_cast<uint16_t>(row), static_cast<uint16_t>(word + __builtin_ctz(outside))};
        }
      };
      int word = 0;
      for (; word + kLanes <= part.words; word += kLanes) split(word, wasm_v128_load(from + 4 * word));
      for (; word < part.words; ++word) split(word, wasm_v128_load32_lane(from + 4 * word, lowest, 0));
      if (count * kWordsPerRest > kHeight * part.words) return false;
    }
    MultiplyLow<kHeight>(part, columns, inputs, c);
    for (const Rest* rest = rests; rest != rests + count; ++rest) {
      const Words x = SplatWord(rows[rest->row] + part.offset + 4 * rest->word);
      const Widened whole = AsUnsigned(x), inside = AsUnsigned((Words)clamped((v128_t)x));
      const auto less = [](Words a, Words b) { return (Words)((Halves)a - (Halves)b); };
      AddWord(part, rest->word, {less(whole.even, inside.even), less(whole.odd, inside.odd)}, c + rest->row * kColumns);
    }
    return true;
  }
#endif

  static void AddPart(const Part& part, const uint8_t* const* rows, int count, uint32_t* c) {
    Panel panel;
    bool widened = false;
#if defined(__wasm_relaxed_simd__)
    Columns columns;
    Examine(part, columns);
#endif
    ForEachTile<kRows>(count, [&]<int kHeight>(int64_t first) {
      uint32_t* sums = c + first * kColumns;
#if defined(__wasm_relaxed_simd__)
      if (AddInWindow<kHeight>(part, columns, rows + first, sums)) return;
#endif
      if (count < kFewestRows) {
        for (int row = 0; row < kHeight; ++row) AddRow(part, rows[first + row] + part.offset, sums + row * kColumns);
        return;
      }
      if (!widened) WidenWeights(part, panel);
      widened = true;
      AddInPairs<kHeight>(part, panel, rows + first, sums);
    });
  }
};

}  // namespace ortolan::ORTOLAN_ISA
