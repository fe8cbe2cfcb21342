#include "kernels/gemm/low_bit_matrix.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/memory/lasting_heap.h"
#include "kernels/operations.h"

namespace ortolan {
namespace {

// Up to here, the sum of a block's int8 values is exact in a float, and its products with codes fit in an int32.
constexpr int64_t kLongestRoundedBlock = 1 << 15;

// Two-bit codes are stored as the same four-bit ones, with another zero point.
int StoredBits(const BlockCodes& matrix) { return std::max(matrix.bits, 4); }

// Counted from the middle of the stored codes.
float ZeroOf(const BlockCodes& matrix, int64_t index) {
  const float zero = matrix.zeros != nullptr ? matrix.zeros[index] : static_cast<float>(1 << (matrix.bits - 1));
  return zero - static_cast<float>(1 << (StoredBits(matrix) - 1));
}

LowBitLayout ChooseLayout(const BlockCodes& matrix, LowBitMatrix::Inputs inputs) {
  const int64_t block = std::min(matrix.block, RoundUp(matrix.depth, 8)), blocks = CeilDivide(matrix.depth, block);
  uint32_t scale_bits = 0, zero_bits = 0;
  for (int64_t i = 0; i < matrix.columns * blocks; ++i) {
    scale_bits |= std::bit_cast<uint32_t>(matrix.scales[i]);
    zero_bits |= std::bit_cast<uint32_t>(ZeroOf(matrix, i));
  }
  return {.bits = StoredBits(matrix),
          .block = block,
          .blocks = blocks,
          .has_zeros = zero_bits != 0,
          .narrow = ((scale_bits | zero_bits) & 0xFFFF) == 0,
          .rounds = inputs == LowBitMatrix::kRoundedToInt8 && block <= kLongestRoundedBlock};
}

// Word `index` of a block, as LowBitLayout describes it.
uint32_t WordOf(const uint8_t* codes, int bits, int64_t index) {
  uint32_t word = 0;
  if (bits == 2) {
    const auto spread = [](uint32_t byte) { return (byte | byte << 6 | byte << 12 | byte << 18) & 0x03030303; };
    return spread(codes[2 * index]) | spread(codes[2 * index + 1]) << 4;
  }
  std::memcpy(&word, codes + 4 * index, sizeof word);
  if (bits == 8) return word;
  const auto trade = [&](uint32_t mask, int distance) {
    const uint32_t difference = (word ^ word >> distance) & mask;
    word ^= difference | difference << distance;
  };
  trade(0x0000FF00, 8);
  trade(0x00F000F0, 4);
  return word;
}

}  // namespace

LowBitMatrix::LowBitMatrix(const Context& context, const BlockCodes& matrix, Inputs inputs, Isa isa)
    : depth_(matrix.depth),
      columns_(matrix.columns),
      layout_(ChooseLayout(matrix, inputs)),
      isa_(isa),
      kernels_(&Kernels<LowBitKernels>(isa_)) {
  const int64_t parameter_words = (layout_.has_zeros ? 2 : 1) * PanelWidth() / (layout_.narrow ? 2 : 1);
  const int64_t panels = CeilDivide(columns_, PanelWidth());
  panel_words_ = layout_.blocks * (layout_.block * layout_.bits / 32 * PanelWidth() + parameter_words);
  words_ = std::make_shared<Scratch<uint32_t>>(Outliving(context), panels * panel_words_);
  context.ParallelFor(panels, 4.0 * static_cast<double>(panel_words_), [&](Chunk chunk) {
    for (int64_t panel = chunk.begin; panel < chunk.end; ++panel) PackPanel(matrix, panel);
  });
}

void LowBitMatrix::PackPanel(const BlockCodes& matrix, int64_t panel) const {
  const int64_t width = PanelWidth(), lanes = kernels_->lanes, words = layout_.block * layout_.bits / 32;
  const int64_t block_bytes = matrix.block * matrix.bits / 8, columns = std::min(width, columns_ - panel * width);
  uint32_t* to = words_->data() + panel * panel_words_;
  std::fill_n(to, panel_words_, 0);
  for (int64_t block = 0; block < layout_.blocks; ++block) {
    const auto index_of = [&](int64_t column) { return (panel * width + column) * layout_.blocks + block; };
    for (int64_t column = 0; column < columns; ++column) {
      const uint8_t* codes = matrix.codes + index_of(column) * block_bytes;
      for (int64_t word = 0; word < words; ++word) to[word * width + column] = WordOf(codes, matrix.bits, word);
    }
    to += words * width;
    const auto add_parameters = [&](auto value_at) {
      for (int64_t column = 0; column < columns; ++column) {
        const auto bits = std::bit_cast<uint32_t>(value_at(index_of(column)));
        if (column < lanes) {
          to[column] = layout_.narrow ? bits >> 16 : bits;
        } else {
          to[layout_.narrow ? column - lanes : column] |= bits;
        }
      }
      to += layout_.narrow ? lanes : width;
    };
    add_parameters([&](int64_t index) { return matrix.scales[index]; });
    if (layout_.has_zeros) add_parameters([&](int64_t index) { return ZeroOf(matrix, index); });
  }
}

void LowBitMatrix::ReadColumn(int64_t column, float* to) const {
  const int64_t width = PanelWidth(), lanes = kernels_->lanes, own = column % width, per_word = 32 / layout_.bits;
  const uint32_t* from = words_->data() + column / width * panel_words_;
  const auto next_parameter = [&] {
    const uint32_t word = from[layout_.narrow ? own % lanes : own];
    from += layout_.narrow ? lanes : width;
    return std::bit_cast<float>(!layout_.narrow ? word : own < lanes ? word << 16 : word & 0xFFFF0000);
  };
  for (int64_t first = 0; first < depth_; first += layout_.block) {
    const uint32_t* codes = from + own;
    from += layout_.block / per_word * width;
    const float scale = next_parameter();
    const float zero = (layout_.has_zeros ? next_parameter() : 0) + static_cast<float>(1 << (layout_.bits - 1));
    for (int64_t k = 0; k < std::min(layout_.block, depth_ - first); ++k) {
      const uint32_t code = codes[k / per_word * width] >> (k % 4 * 8 + k % per_word / 4 * 4);
      to[first + k] = (static_cast<float>(code & ((1U << layout_.bits) - 1)) - zero) * scale;
    }
  }
}

void LowBitMatrix::Multiply(const Context& context, const float* x, int64_t rows, float* c,
                            const Epilogue& epilogue) const {
  if (rows == 0) return;
  context.Note(layout_.rounds ? "low-bit GEMM on int8" : "low-bit GEMM", Operations(rows, depth_, columns_));
  const int64_t stride = layout_.blocks * (sizeof(InputBlock) + layout_.block * (layout_.rounds ? 1 : sizeof(float)));
  const Scratch<std::byte> prepared(context, CheckedMultiply(rows, stride));
  context.ParallelFor(rows, static_cast<double>(depth_), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      kernels_->prepare(layout_, x + row * depth_, depth_, prepared.data() + row * stride);
    }
  });

  // A band of rows stays in the level-2 cache while every panel passes by.
  const int64_t bands = CeilDivide(rows * stride, CoreCaches().level2 / 2);
  const int64_t band = std::min(rows, RoundUp(CeilDivide(rows, bands), LowBitKernels::kTileRows));
  const int64_t width = PanelWidth(), panels = CeilDivide(columns_, width);
  const double cycles_per_row = static_cast<double>(depth_) * (layout_.rounds ? 0.3 : 1.0);
  const double cycles = 0.5 * static_cast<double>(panel_words_) + cycles_per_row * static_cast<double>(band);
  context.ParallelFor(CeilDivide(rows, band) * panels, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t row = item / panels * band, panel = item % panels, offset = row * columns_ + panel * width;
      const LowBitPanel work = {.x = prepared.data() + row * stride,
                                .x_stride = stride,
                                .rows = std::min(band, rows - row),
                                .weights = words_->data() + panel * panel_words_,
                                .c = c + offset,
                                .c_stride = columns_,
                                .columns = std::min(width, columns_ - panel * width),
                                .epilogue = epilogue.At(offset, panel * width)};
      kernels_->multiply(layout_, work);
      ActivateUnlessClamped(epilogue.activation, work.c, work.rows, work.columns, columns_, isa_);
    }
  });
}

}  // namespace ortolan
