#pragma once

#include <cstdint>

#include "base/integer.h"
#include "base/threads/context.h"
#include "graph/attributes.h"
#include "tensor/tensor.h"

namespace ortolan {

// Code `index` of a list in which each byte holds several, the first in its lowest bits.
inline int CodeAt(const uint8_t* codes, int64_t index, int64_t bits) {
  return codes[index * bits >> 3] >> (index * bits & 7) & ((1 << bits) - 1);
}

// How MatMulNBits stores a matrix: each column is a list of codes, of which each block shares a scale and a zero point.
struct BlockFormat {
  enum Input : uint8_t { kX, kCodes, kScales, kZeros, kGroups, kBias };

  int64_t depth, columns, bits, block;

  explicit BlockFormat(const Attributes& attributes);

  int64_t blocks() const { return CeilDivide(depth, block); }
  int64_t column_bytes() const { return blocks() * block * bits / 8; }
  int64_t zero_bytes() const { return CeilDivide(blocks() * bits, 8); }
  float default_zero() const { return static_cast<float>(1 << (bits - 1)); }

  // Takes packed or floating-point zero points, or no tensor, and gives float32 [columns, blocks].
  Tensor Zeros(const Context& context, const Tensor& given) const;
};

}  // namespace ortolan
