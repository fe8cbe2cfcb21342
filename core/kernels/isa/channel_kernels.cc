// Plain loops, which the compiler turns into vectors of either precision.

#include "kernels/channel_kernels.h"

#include "kernels/simd/vec.h"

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
#pragma GCC ivdep
    for (int64_t i = 0; i < channels; ++i) y[i] = (x[i] - center[i]) * scale[i] + shift[i];
  }
}

template <class T>
void Measure(const T* x, int64_t pixels, int64_t channels, T* __restrict means, T* __restrict squares) {
  for (int64_t i = 0; i < channels; ++i) means[i] = squares[i] = 0;
  // Summing distances from the first pixel keeps a large mean from swallowing a small spread.
  for (int64_t pixel = 1; pixel < pixels; ++pixel) {
    for (int64_t i = 0; i < channels; ++i) means[i] += x[pixel * channels + i] - x[i];
  }
  for (int64_t i = 0; i < channels; ++i) means[i] = x[i] + means[i] / static_cast<T>(pixels);
  for (int64_t pixel = 0; pixel < pixels; ++pixel, x += channels) {
    for (int64_t i = 0; i < channels; ++i) squares[i] += (x[i] - means[i]) * (x[i] - means[i]);
  }
}

template <class T>
constexpr ChannelKernels<T> kFamily = {Transform<T>, Measure<T>};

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
