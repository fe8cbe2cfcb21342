// Products of 16-bit pairs, which, unlike those of bytes, are exact on every instruction set.

#include "kernels/gemm/int16_kernels.h"

#include "kernels/simd/bytes.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kVectors = kRegisters / 8, kColumns = kVectors * kLanes, kRows = 4;

template <class Byte>
void Pack(const IntegerPanel& panel, uint32_t* __restrict pairs) {
  const int32_t* __restrict zeros = panel.zeros;
  const int64_t columns = Min<int64_t>(panel.columns, kColumns);
  for (int64_t k = 0; k < panel.depth; k += 2, pairs += kColumns) {
    const bool alone = k + 1 == panel.depth;
    const Byte* __restrict even = reinterpret_cast<const Byte*>(panel.b) + k * panel.stride;
    const Byte* __restrict odd = alone ? even : even + panel.stride;
    const uint32_t mask = alone ? 0xffff : 0xffffffff;
    for (int64_t j = 0; j < columns; ++j)
      pairs[j] = (((even[j] - zeros[j]) & 0xffff) | (odd[j] - zeros[j]) << 16) & mask;
    for (int64_t j = columns; j < kColumns; ++j) pairs[j] = 0;
  }
}

template <int kCount>
void MultiplyRows(const IntegerPanel& panel, int64_t first, const uint32_t* pairs) {
  Words sums[kCount][kVectors] = {};
  const int16_t* a = panel.a + first * panel.depth;
  for (int64_t k = 0; k < panel.depth; k += 2, pairs += kColumns) {
#pragma GCC unroll 4
    for (int row = 0; row < kCount; ++row) {
      uint32_t pair = 0;
      __builtin_memcpy(&pair, a + row * panel.depth + k, sizeof pair);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) {
        sums[row][v] += MultiplyPairs(pair + Words{}, (Words)Load(reinterpret_cast<const float*>(pairs) + v * kLanes));
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kCount; ++row) {
    auto* c = reinterpret_cast<float*>(panel.c + (first + row) * panel.stride);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const int64_t left = panel.columns - v * kLanes;
      if (left > 0) StoreFirst(c + v * kLanes, (Vec)sums[row][v], static_cast<int>(Min<int64_t>(left, kLanes)));
    }
  }
}

void Multiply(const IntegerPanel& panel, uint32_t* scratch) {
  if (panel.b_is_signed) {
    Pack<int8_t>(panel, scratch);
  } else {
    Pack<uint8_t>(panel, scratch);
  }
  int64_t row = 0;
  for (; row + kRows <= panel.rows; row += kRows) MultiplyRows<kRows>(panel, row, scratch);
  for (; row < panel.rows; ++row) MultiplyRows<1>(panel, row, scratch);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const IntegerProductKernels& CompiledFor<IntegerProductKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr IntegerProductKernels kFamily = {ORTOLAN_ISA::kColumns, ORTOLAN_ISA::Multiply};
  return kFamily;
}

}  // namespace ortolan
