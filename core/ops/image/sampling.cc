#include "ops/image/sampling.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <string>

#include "base/error.h"
#include "ops/common/strings.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// A view of the real or the imaginary parts.
Tensor PartsOf(const Tensor& complex, int64_t part) {
  Shape strides = complex.strides();
  for (int64_t& stride : strides) stride *= 2;
  const DataType type = complex.type() == DataType::kComplex64 ? DataType::kFloat32 : DataType::kFloat64;
  return Tensor::Borrow(type, {2 * complex.size()}, complex.raw(), nullptr).Strided(complex.shape(), strides, part);
}

void RoundToRange(const Context& context, Tensor values, DataType type, Fractions fractions) {
  const double span = std::ldexp(1, TraitsOf(type).bits), least = IsSigned(type) ? -span / 2 : 0;
  const double most = std::floor(std::nextafter(least + span, 0));
  Dispatch<float, double>(values.type(), [&]<class T> {
    context.ParallelFor(values.size(), 2, [&](Chunk chunk) {
      // Adding and subtracting this rounds to an integer. Larger numbers are integers already.
      constexpr T kRounder = std::is_same_v<T, float> ? 0x1p23 : 0x1p52;
      // Weights add up to 1 only to rounding, so allow a margin: a flat area of 255 must not be truncated to 254.
      constexpr T kSlack = 8 * std::numeric_limits<T>::epsilon(), kMostSlack = 0.25;
      T* x = values.data<T>();
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        const T value = std::clamp(x[i], static_cast<T>(least), static_cast<T>(most));
        const T rounder = std::copysign(std::abs(value) < kRounder ? kRounder : 0, value);
        // The conversion that follows drops what fraction is left.
        x[i] = fractions == Fractions::kRounded ? value + rounder - rounder
                                                : value + std::clamp(value * kSlack, -kMostSlack, kMostSlack);
      }
    });
  });
}

template <size_t kBytes>
void PickSingles(const std::byte* x, const int64_t* offsets, int64_t pixels, std::byte* y) {
  static constexpr std::byte kZeros[kBytes] = {};
  for (int64_t i = 0; i < pixels; ++i)
    std::memcpy(y + i * kBytes, offsets[i] < 0 ? kZeros : x + offsets[i] * kBytes, kBytes);
}

}  // namespace

Tensor OnReals(const Context& context, const Tensor& x, FunctionRef<Tensor(const Tensor&)> map, Fractions fractions) {
  const DataType type = x.type();
  Require(type != DataType::kString, "cannot interpolate strings; only the nearest mode takes them");
  if (type == DataType::kComplex64 || type == DataType::kComplex128) {
    const Tensor dense = Dense(context, x), real = map(PartsOf(dense, 0)), imaginary = map(PartsOf(dense, 1));
    Tensor y(type, real.shape(), context.memory());
    Copy(context, real, PartsOf(y, 0));
    Copy(context, imaginary, PartsOf(y, 1));
    return y;
  }
  const bool wide = type == DataType::kFloat64 || (IsInteger(type) && SizeOf(type) >= 4);
  const Tensor y = map(Converted(context, x, wide ? DataType::kFloat64 : DataType::kFloat32));
  if (IsInteger(type)) RoundToRange(context, y, type, fractions);
  return Converted(context, y, type);
}

void PickPixels(const Context& context, DataType type, const std::byte* x, const int64_t* offsets, int64_t pixels,
                int64_t channels, std::byte* y) {
  const size_t size = SizeOf(type);
  if (channels == 1 && size == 4) return PickSingles<4>(x, offsets, pixels, y);
  if (channels == 1 && size == 2) return PickSingles<2>(x, offsets, pixels, y);
  if (channels == 1 && size == 1) return PickSingles<1>(x, offsets, pixels, y);
  for (int64_t i = 0; i < pixels; ++i, y += channels * size) {
    if (type == DataType::kString) {
      auto* texts = reinterpret_cast<std::string*>(y);
      for (int64_t c = 0; c < channels && offsets[i] >= 0; ++c)
        AssignString(context, texts[c], reinterpret_cast<const std::string*>(x)[offsets[i] + c]);
    } else if (offsets[i] < 0) {
      std::memset(y, 0, channels * size);
    } else {
      std::memcpy(y, x + offsets[i] * size, channels * size);
    }
  }
}

void RequireFewSampledAxes(const Dims& x) {
  constexpr size_t kMostAxes = 8;
  Require(x.size() <= kMostAxes + 2, "samples at most {} spatial axes, got shape {}", kMostAxes, x);
}

}  // namespace ortolan
