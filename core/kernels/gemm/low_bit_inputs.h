#pragma once

// Packs the left-hand side of a low-bit product, in the forms that low_bit_kernels.h describes.

#include "kernels/gemm/low_bit_kernels.h"
#include "kernels/simd/bytes.h"
#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {

// A form is named by its number of int8 digits.
inline constexpr int kAsFloats = 0, kAsInt8 = 1, kAsDigits = 3;

template <int kDigits>
inline constexpr int kValueBytes = kDigits == kAsInt8 ? 1 : 4;

inline int LanesBefore(int64_t end, int64_t at) { return static_cast<int>(Min<int64_t>(kLanes, end - at)); }

// Compared as integers, NaN is the largest magnitude, and so reaches the results through the scale.
inline Vec LargerMagnitude(Vec a, Vec b) { return (IntVec)a > (IntVec)b ? a : b; }
inline Vec Magnitudes(Vec x) { return (Vec)((IntVec)x & INT32_MAX); }

// Lane i of the result combines the lanes of rows[i]. Overwrites the rows.
template <int kCount = kLanes, class Operation>
[[gnu::always_inline]] inline Vec FoldRows(Vec (&rows)[kLanes], Operation operation) {
  if constexpr (kCount == 1) {
    return rows[0];
  } else {
#pragma GCC unroll 8
    for (int row = 0; row < kCount / 2; ++row) {
      TradeGroups<kCount / 2>(rows[row], rows[row + kCount / 2]);
      rows[row] = operation(rows[row], rows[row + kCount / 2]);
    }
    return FoldRows<kCount / 2>(rows, operation);
  }
}

// The three digits of each lane's integer, with those of four lanes grouped by their place.
inline Vec DigitsOf(Words integers) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Vec))));
  const auto bytes = (Bytes)((integers + 0x8080) ^ 0x8080);
  return [&]<int... kByte>(std::integer_sequence<int, kByte...>) {
    return (Vec)__builtin_shufflevector(bytes, bytes, kByte / 16 * 16 + kByte % 4 * 4 + kByte % 16 / 4 ...);
  }(std::make_integer_sequence<int, sizeof(Vec)>());
}

// Rounds to the nearest integer, also beyond the reach of kIntegerMaker.
inline Words Rounded(Vec x) {
  const auto maker = (Vec)(((Words)x & 0x80000000) | (Words)Splat(0x1p23F));
  return (Words) __builtin_convertvector(x + maker - maker, IntVec);
}

// The scales of a vector of blocks, and what their values are multiplied by. That is 0 where it would not be finite.
struct BlockScales {
  Vec scales, inverses;
};

inline BlockScales Int8Scales(Vec largest) {
  const Vec inverses = 127 / largest;
  const IntVec usable = (inverses > 0) & (inverses <= __FLT_MAX__);
  return {largest / 127, usable ? inverses : Vec{}};
}

// Powers of two, so that values of few bits stay exact. Each integer stays below 127 * 2^16, which the digits can
// hold, and their magnitudes sum to under 2^28, so that their dot product with codes of -8 to 7 fits an int32.
inline BlockScales DigitScales(Vec largest, Vec total) {
  // Below this, a product of scales could be subnormal. Such blocks lose digits, which the kernel notices.
  constexpr float kLeast = 0x1p-60F;
  const Vec bound = LargerMagnitude(LargerMagnitude(largest, total / 32) * (128.0F / 127), Splat(kLeast));
  const auto power = (Vec)((Words)bound & 0x7F800000);
  const IntVec finite = power <= __FLT_MAX__;
  return {largest == 0 ? Vec{} : power * 0x1p-22F, finite ? 0x1p22F / power : Vec{}};
}

// Packs up to a vector's worth of blocks, of which only the last may be short. Its end is filled with zeros. Taking
// several at once lets their maxima, divisions and sums share vectors.
template <int kDigits>
[[gnu::always_inline]] inline void PackBlocks(const LowBitParameters& parameters, const float* x, int64_t values,
                                              std::byte* to, float& largest_scale) {
  const int64_t block = parameters.block;
  const int64_t block_bytes = sizeof(LowBitInputBlock) + block * kValueBytes<kDigits>;
  const int64_t blocks = (values + block - 1) / block;
  const auto for_each_piece = [&](int64_t index, auto body) __attribute__((always_inline)) {
    const float* from = x + index * block;
    const int64_t count = values - index * block;
    if (count >= block && block % (2 * kLanes) == 0) [[likely]] {
      for (int64_t k = 0; k < block; k += 2 * kLanes) {
        body(Load(from + k), k, kLanes);
        body(Load(from + k + kLanes), k + kLanes, kLanes);
      }
    } else {
      for (int64_t k = 0; k < block; k += kLanes) {
        body(k < count ? LoadFirst(from + k, LanesBefore(Min(count, block), k)) : Vec{}, k, LanesBefore(block, k));
      }
    }
  };
  const auto add = [](Vec a, Vec b) { return a + b; };
  Vec sums[kLanes], maxima[kLanes];
  ORTOLAN_UNROLL for (int index = 0; index < kLanes; ++index) sums[index] = maxima[index] = Vec{};

  BlockScales factors = {Splat(1), Splat(1)};
  if constexpr (kDigits != kAsFloats) {
    for (int64_t index = 0; index < blocks; ++index) {
      Vec largest{}, total{};
      for_each_piece(index, [&](Vec piece, int64_t /*k*/, int /*lanes*/) {
        largest = LargerMagnitude(largest, Magnitudes(piece));
        total += Magnitudes(piece);
      });
      maxima[index] = largest;
      if (kDigits == kAsDigits) sums[index] = total;
    }
    const Vec largest = FoldRows(maxima, LargerMagnitude);
    factors = kDigits == kAsInt8 ? Int8Scales(largest) : DigitScales(largest, FoldRows(sums, add));
  }

  for (int64_t index = 0; index < blocks; ++index) {
    std::byte* packed = to + index * block_bytes + sizeof(LowBitInputBlock);
    const Vec inverse = Splat(factors.inverses[index]);
    Vec sum{};
    for_each_piece(index, [&](Vec piece, int64_t k, int lanes) {
      if constexpr (kDigits == kAsFloats) {
        sum += piece;
      } else {
        piece = inverse > 0 ? piece * inverse : Vec{};
        const Words integers =
            kDigits == kAsInt8 ? (Words)(piece + kIntegerMaker) - (Words)Splat(kIntegerMaker) : Rounded(piece);
        sum = (Vec)((Words)sum + integers);
        if constexpr (kDigits == kAsInt8) return StoreBytes(reinterpret_cast<uint8_t*>(packed) + k, integers, lanes);
        piece = DigitsOf(integers);
      }
      StorePart(reinterpret_cast<float*>(packed) + k, piece, lanes < kLanes, lanes);
    });
    sums[index] = sum;
  }

  const Vec totals = kDigits == kAsFloats ? FoldRows(sums, add)
                                          : FoldRows(sums, [](Vec a, Vec b) { return (Vec)((Words)a + (Words)b); });
  const auto offsets =
      (IntVec)((Words)totals * static_cast<uint32_t>(parameters.bits == 4 ? -8 : kUnsignedShift - 128));
  const Vec as_floats = kDigits == kAsFloats ? totals : ToFloats((Words)totals);
#pragma GCC unroll 1
  for (int64_t index = 0; index < blocks; ++index) {
    if (kDigits == kAsDigits) largest_scale = Max(largest_scale, factors.scales[index]);
    *reinterpret_cast<LowBitInputBlock*>(to + index * block_bytes) = {factors.scales[index], offsets[index],
                                                                      as_floats[index], largest_scale};
  }
}

template <int kDigits>
void PackLowBitInputs(const void* untyped, const MatrixView& rows, std::byte* to, int64_t stride) {
  const auto& parameters = *static_cast<const LowBitParameters*>(untyped);
  const int64_t depth = rows.columns, step = kLanes * parameters.block;
  const int64_t step_bytes = kLanes * sizeof(LowBitInputBlock) + step * kValueBytes<kDigits>;
  for (int64_t row = 0; row < rows.rows; ++row) {
    std::byte* next = to + row * stride;
    float largest_scale = 0;
    for (int64_t first = 0; first < depth; first += step, next += step_bytes) {
      PackBlocks<kDigits>(parameters, rows.data + row * rows.row_stride + first, Min(step, depth - first), next,
                          largest_scale);
    }
  }
}

}  // namespace ortolan::ORTOLAN_ISA
