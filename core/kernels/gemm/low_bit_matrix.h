#pragma once

#include <cstdint>
#include <memory>

#include "base/threads/context.h"
#include "kernels/gemm/gemm.h"
#include "kernels/gemm/low_bit_kernels.h"

namespace ortolan {

// A right-hand side in which each block of a column is (code - zero) scale.
struct BlockCodes {
  int64_t depth, columns;
  int bits;       // 2, 4 or 8.
  int64_t block;  // A multiple of 8.
  // [columns, blocks, block], with the first code of a byte in its lowest bits.
  const uint8_t* codes;
  // [columns, blocks]. Without zeros, each is the middle code, 2^(bits - 1).
  const float *scales, *zeros;
};

// Such a matrix, rearranged for products but no wider than 4 or 8 bits. It owns its memory, and copies share it.
class LowBitMatrix {
 public:
  enum Inputs : uint8_t { kExact, kRoundedToInt8 };

  // No size may be 0.
  LowBitMatrix(const Context& context, const BlockCodes& matrix, Inputs inputs, Isa isa = ActiveIsa());

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }
  int64_t bytes() const { return CeilDivide(columns_, PanelWidth()) * panel_words_ * int64_t{sizeof(uint32_t)}; }

  // c = epilogue(x this), where x and c are dense.
  void Multiply(const Context& context, const float* x, int64_t rows, float* c, const Epilogue& epilogue = {}) const;

  // Writes depth() floats.
  void ReadColumn(int64_t column, float* to) const;

 private:
  int64_t PanelWidth() const { return int64_t{LowBitLayout::kPanelVectors} * kernels_->lanes; }
  void PackPanel(const BlockCodes& matrix, int64_t panel) const;

  int64_t depth_, columns_;
  LowBitLayout layout_;
  Isa isa_;
  const LowBitKernels* kernels_;
  int64_t panel_words_;
  std::shared_ptr<const Scratch<uint32_t>> words_;
};

}  // namespace ortolan
