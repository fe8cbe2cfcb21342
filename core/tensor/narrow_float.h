#pragma once

#include <bit>
#include <cstdint>

#include "tensor/convert.h"

namespace ortolan {

// Between any float type of fewer than 32 bits and double.
double DecodeNarrowFloat(DataType type, uint32_t bits);
uint32_t EncodeNarrowFloat(DataType type, double value, Rounding rounding);

// The common cases, without branches, so that loops over them vectorise.
inline float FromBfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t ToBfloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = static_cast<int32_t>(bits & 0x7fffffff) > 0x7f800000;
  return (is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline float FromFloat16(uint16_t bits) {
  const int32_t magnitude = bits & 0x7fff;
  const int32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 0x400);
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) | (bits & 0x8000) << 16);
}

inline uint16_t ToFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const auto magnitude = static_cast<int32_t>(bits & 0x7fffffff);
  // Adding one half makes the processor round to a multiple of 2^-24, which is the spacing of the subnormals.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0.5f) - 0x3f000000;
  const int32_t normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 113 << 23);
  const int32_t finite = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  const int32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
  return (magnitude >= 143 << 23 ? special : finite) | (bits >> 16 & 0x8000);
}

}  // namespace ortolan
