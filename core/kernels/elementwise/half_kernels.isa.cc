#include "kernels/elementwise/half_kernels.h"

#include "kernels/simd/halves.h"

// Most of these are loops that the compiler vectorises by itself.
namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr uint32_t kSizeBits = 0x7FFF'FFFF, kInfinity = 0x7F80'0000;

uint32_t Bits(float value) { return __builtin_bit_cast(uint32_t, value); }

bool AllBfloat16(const float* values, int64_t count) {
  uint32_t any = 0;
  for (int64_t i = 0; i < count; ++i) any |= Bits(values[i]);
  return (any & 0xFFFF) == 0;
}

bool AllFloat16(const float* values, int64_t count) {
  uint32_t lost = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t bits = Bits(values[i]) & kSizeBits;
    // Floats from a half to one are as far apart as float16's subnormals.
    const uint32_t on_grid = Bits(__builtin_fabsf(values[i]) + 0.5F - 0.5F);
    const uint32_t too_fine = (bits < Bits(0x1p-14F)) & (on_grid != bits);
    const uint32_t too_large = (bits > Bits(65504.0F)) & (bits < kInfinity);
    lost |= (bits & 0x1FFF) | too_fine | too_large;
  }
  return lost == 0;
}

template <Storage kStorage>
void Widen(const uint16_t* from, int64_t count, float* to) {
  for (int64_t i = 0; i < count; i += kLanes) Store(to + i, LoadWidened<kStorage>(from + i));
}

uint32_t Rounded(float value) {
  const uint32_t bits = Bits(value);
  return ((bits & kSizeBits) > kInfinity ? bits | 0x40'0000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

void RoundToBfloat16(const float* __restrict from, int64_t count, uint16_t* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<uint16_t>(Rounded(from[i]));
}

void PairRows(const float* even, const float* odd, int64_t count, uint32_t* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = Rounded(even[i]) | Rounded(odd[i]) << 16;
}

#if defined(__AVX512F__)
void PairColumns(const MatrixView& matrix, float* to, int64_t stride) {
  const int64_t rows = matrix.rows, row_stride = matrix.row_stride, whole = matrix.columns & -(2 * kLanes);
  const auto rest = static_cast<int>(matrix.columns - whole);
  const float* const data = matrix.data;
  for (int64_t row = 0; row < rows; ++row, to += stride) {
    const float* from = data + row * row_stride;
    for (int64_t at = 0; at < whole; at += 2 * kLanes) {
      Store(to + at / 2, RoundToPairs(Load(from + at), Load(from + at + kLanes)));
    }
    if (rest == 0) continue;
    const Vec second = rest > kLanes ? LoadFirst(from + whole + kLanes, rest - kLanes) : Vec{};
    StoreFirst(to + whole / 2, RoundToPairs(LoadFirst(from + whole, Min(rest, kLanes)), second), (rest + 1) / 2);
  }
}
#else
constexpr auto PairColumns = nullptr;
#endif

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const HalfKernels& CompiledFor<HalfKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr HalfKernels kFamily = {
      AllFloat16, AllBfloat16, Widen<Storage::kFloat16>, Widen<Storage::kBfloat16>, RoundToBfloat16,
      PairRows,   PairColumns};
  return kFamily;
}

}  // namespace ortolan
