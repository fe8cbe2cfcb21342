#pragma once

#include <array>
#include <cstdint>

#include "base/integer.h"
#include "graph/attributes.h"

namespace ortolan {

// How MatMulBnb4 stores a matrix, after bitsandbytes: weight = levels[code] scale. The 4-bit codes of [columns, depth]
// are one list, with the first of each byte in its high bits. Each block of the list has a scale, and may span columns.
struct Bnb4Format {
  enum Input : uint8_t { kX, kCodes, kScales };

  int64_t depth, columns, block;
  bool transposed;  // The input is multiplied by [columns, depth] itself, as a backward pass does.
  const std::array<float, 16>* levels;

  explicit Bnb4Format(const Attributes& attributes);

  int64_t code_bytes() const { return CeilDivide(columns * depth, 2); }
  int64_t blocks() const { return CeilDivide(columns * depth, block); }
};

}  // namespace ortolan
