#include "kernels/norm/channel_kernels.h"

#include "kernels/simd/vec.h"

// Spares a loop's checks for overlap. Clang has no such pragma.
#ifdef __clang__
#define ORTOLAN_INDEPENDENT
#else
#define ORTOLAN_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace ortolan::ORTOLAN_ISA {
namespace {

template <class T>
void Transform(const T* x, T* y, int64_t pixels, int64_t channels, const ChannelAffine<T>& affine) {
  if (channels == 1) {
    const T center = *affine.center, scale = *affine.scale, shift = *affine.shift;
    for (int64_t pixel = 0; pixel < pixels; ++pixel) y[pixel] = (x[pixel] - center) * scale + shift;
    return;
  }
  const auto [center, scale, shift] = affine;
  for (int64_t pixel = 0; pixel < pixels; ++pixel, x += channels, y += channels) {
    ORTOLAN_INDEPENDENT
    for (int64_t i = 0; i < channels; ++i) y[i] = (x[i] - center[i]) * scale[i] + shift[i];
  }
}

// Adds term(value, channel) of each pixel to its channel's sum. Four pixels share a load and a store of that.
template <class T, class Term>
[[gnu::always_inline]] inline void SumByChannel(const T* x, int64_t pixels, int64_t channels, T* __restrict sums,
                                                Term term) {
  for (int64_t i = 0; i < channels; ++i) sums[i] = 0;
  for (; pixels >= 4; pixels -= 4, x += 4 * channels) {
    ORTOLAN_INDEPENDENT
    for (int64_t i = 0; i < channels; ++i) {
      sums[i] +=
          (term(x[i], i) + term(x[channels + i], i)) + (term(x[2 * channels + i], i) + term(x[3 * channels + i], i));
    }
  }
  for (; pixels > 0; --pixels, x += channels) {
    for (int64_t i = 0; i < channels; ++i) sums[i] += term(x[i], i);
  }
}

template <class T>
void Measure(const T* x, int64_t pixels, int64_t channels, T* means, T* squares) {
  // Deviations from the first pixel are summed, so that a large mean does not cancel a small variance.
  SumByChannel(x + channels, pixels - 1, channels, means, [=](T value, int64_t i) { return value - x[i]; });
  for (int64_t i = 0; i < channels; ++i) means[i] = x[i] + means[i] / static_cast<T>(pixels);
  SumByChannel(x, pixels, channels, squares,
               [=](T value, int64_t i) { return (value - means[i]) * (value - means[i]); });
}

// Sums one Unit, which is a number or a vector, or `kCount` of them side by side.
template <class Unit, int kCount, class T>
[[gnu::always_inline]] inline void BlendUnits(const T* x, const int64_t* offsets, const T* weights, int64_t taps,
                                              T* y) {
  constexpr int kStep = sizeof(Unit) / sizeof(T);  // NOLINT(bugprone-sizeof-expression): a unit may be one T.
  Unit sums[kCount] = {};
  for (int64_t tap = 0; tap < taps; ++tap) {
    if (offsets[tap] < 0) continue;
    for (int i = 0; i < kCount; ++i) {
      Unit values;
      __builtin_memcpy(&values, x + offsets[tap] + i * kStep, sizeof values);
      sums[i] += values * weights[tap];
    }
  }
  for (int i = 0; i < kCount; ++i) __builtin_memcpy(y + i * kStep, &sums[i], sizeof(Unit));
}

template <class T>
void Blend(const T* x, const BlendTable<T>& table, int64_t pixels, int64_t channels, T* y) {
  using Unit [[gnu::vector_size(sizeof(Vec))]] = T;
  constexpr int64_t kStep = sizeof(Unit) / sizeof(T);
  const int64_t* offsets = table.offsets;
  const T* weights = table.weights;
  const auto single_channel = [&](int64_t taps) {
    for (int64_t i = 0; i < pixels; ++i) BlendUnits<T, 1>(x, offsets + i * taps, weights + i * taps, taps, y + i);
  };
  const int64_t taps = table.taps;
  if (channels == 1 && taps == 2) return single_channel(2);
  if (channels == 1 && taps == 4) return single_channel(4);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, offsets += taps, weights += taps, y += channels) {
    int64_t i = 0;
    for (; i + 4 * kStep <= channels; i += 4 * kStep) BlendUnits<Unit, 4>(x + i, offsets, weights, taps, y + i);
    for (; i + kStep <= channels; i += kStep) BlendUnits<Unit, 1>(x + i, offsets, weights, taps, y + i);
    // The last vector of a long run overlaps the one before it.
    if (i > 0 && i < channels) {
      BlendUnits<Unit, 1>(x + channels - kStep, offsets, weights, taps, y + channels - kStep);
      continue;
    }
    for (; i + 3 <= channels; i += 3) BlendUnits<T, 3>(x + i, offsets, weights, taps, y + i);
    for (; i < channels; ++i) BlendUnits<T, 1>(x + i, offsets, weights, taps, y + i);
  }
}

template <class T>
constexpr ChannelKernels<T> kFamily = {Transform<T>, Measure<T>, Blend<T>};

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ChannelKernels<float>& CompiledFor<ChannelKernels<float>, ORTOLAN_ISA::kIsa>() {
  return ORTOLAN_ISA::kFamily<float>;
}

template <>
const ChannelKernels<double>& CompiledFor<ChannelKernels<double>, ORTOLAN_ISA::kIsa>() {
  return ORTOLAN_ISA::kFamily<double>;
}

}  // namespace ortolan
