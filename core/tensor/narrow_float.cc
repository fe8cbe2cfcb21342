#include "tensor/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace ortolan {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Layout {
  enum Specials : uint8_t {
    kIeee,
    kNanAtTop,           // All ones is NaN, and there is no infinity.
    kNanAtNegativeZero,  // The code of negative zero is NaN, and there is no infinity.
    kNone,
  };

  int exponent_bits, fraction_bits, bias;
  Specials specials;

  uint32_t sign() const { return 1U << (exponent_bits + fraction_bits); }
  uint32_t largest() const {
    return sign() - 1 - (specials == kIeee ? 1U << fraction_bits : static_cast<uint32_t>(specials == kNanAtTop));
  }
};

Layout LayoutOf(DataType type) {
  switch (type) {
    case DataType::kFloat16: return {5, 10, 15, Layout::kIeee};
    case DataType::kBfloat16: return {8, 7, 127, Layout::kIeee};
    case DataType::kFloat8E4M3FN: return {4, 3, 7, Layout::kNanAtTop};
    case DataType::kFloat8E4M3FNUZ: return {4, 3, 8, Layout::kNanAtNegativeZero};
    case DataType::kFloat8E5M2: return {5, 2, 15, Layout::kIeee};
    case DataType::kFloat8E5M2FNUZ: return {5, 2, 16, Layout::kNanAtNegativeZero};
    case DataType::kFloat6E2M3: return {2, 3, 1, Layout::kNone};
    case DataType::kFloat6E3M2: return {3, 2, 3, Layout::kNone};
    case DataType::kFloat4E2M1: return {2, 1, 1, Layout::kNone};
    default: RefuseType(type);
  }
}

uint32_t EncodePowerOfTwo(double value, Rounding rounding) {
  constexpr int kNanBits = 255, kBias = 127;
  if (std::isnan(value)) return kNanBits;
  int exponent = value == 0 ? -2 * kBias : 2 * kBias;
  if (value != 0 && std::isfinite(value)) {
    const double fraction = std::frexp(std::abs(value), &exponent);
    const bool up = rounding.power_of_two == Rounding::kUp        ? fraction > 0.5
                    : rounding.power_of_two == Rounding::kNearest ? fraction >= 0.75
                                                                  : false;
    exponent += static_cast<int>(up) - 1;
  }
  if (std::abs(exponent) > kBias && !rounding.saturate) return kNanBits;
  return std::clamp(exponent, -kBias, kBias) + kBias;
}

}  // namespace

double DecodeNarrowFloat(DataType type, uint32_t bits) {
  if (type == DataType::kFloat8E8M0) return bits == 255 ? kNan : std::ldexp(1.0, static_cast<int>(bits) - 127);
  const Layout layout = LayoutOf(type);
  const uint32_t magnitude = bits & (layout.sign() - 1);
  const double sign = (bits & layout.sign()) != 0 ? -1 : 1;
  if (layout.specials == Layout::kNanAtNegativeZero && bits == layout.sign()) return kNan;
  if (magnitude > layout.largest()) {
    const bool infinite = layout.specials == Layout::kIeee && magnitude == layout.largest() + 1;
    return std::copysign(infinite ? std::numeric_limits<double>::infinity() : kNan, sign);
  }
  const int exponent = std::max(static_cast<int>(magnitude >> layout.fraction_bits), 1);
  const uint32_t significand = magnitude - ((exponent - 1) << layout.fraction_bits);
  return sign * std::ldexp(significand, exponent - layout.bias - layout.fraction_bits);
}

uint32_t EncodeNarrowFloat(DataType type, double value, Rounding rounding) {
  if (type == DataType::kFloat8E8M0) return EncodePowerOfTwo(value, rounding);
  const Layout layout = LayoutOf(type);
  const uint32_t sign = std::signbit(value) ? layout.sign() : 0;
  const bool has_top_nan = layout.specials == Layout::kIeee || layout.specials == Layout::kNanAtTop;
  // In the types without a NaN, NaN becomes negative zero, as in ml_dtypes.
  const uint32_t nan = has_top_nan ? sign | (layout.sign() - 1) : layout.sign();
  if (std::isnan(value)) return nan;

  uint32_t magnitude = layout.largest() + 1;
  if (std::isfinite(value)) {
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + layout.bias, 1);
    const double significand =
        std::nearbyint(std::ldexp(std::abs(value), layout.fraction_bits + layout.bias - exponent));
    magnitude = ((exponent - 1) << layout.fraction_bits) + static_cast<uint32_t>(significand);
  }
  if (magnitude > layout.largest()) {
    if (layout.specials == Layout::kNone || (rounding.saturate && SizeOf(type) == 1)) return sign | layout.largest();
    return layout.specials == Layout::kIeee ? sign | (layout.largest() + 1) : nan;
  }
  return magnitude == 0 && layout.specials == Layout::kNanAtNegativeZero ? 0 : sign | magnitude;
}

}  // namespace ortolan
