#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// (x - center) scale + shift, with one of each for every channel.
template <class T>
struct ChannelAffine {
  const T *center, *scale, *shift;
};

// For each of some pixels, `taps` places in an image and their weights. A negative offset stands for zeros.
template <class T>
struct BlendTable {
  const int64_t* offsets;
  const T* weights;
  int64_t taps;
};

// Loops over dense [pixels, channels] arrays of float or double, on the calling thread.
template <class T>
struct ChannelKernels {
  // The most pixels that `measure` takes. It keeps simple running sums, whose error grows with their length.
  static constexpr int64_t kMostPixels = 256;

  // `y` may be `x`.
  void (*transform)(const T* x, T* y, int64_t pixels, int64_t channels, const ChannelAffine<T>& affine);

  // Gives each channel's mean, and the sum of its squared deviations from the mean.
  void (*measure)(const T* x, int64_t pixels, int64_t channels, T* means, T* squares);

  // Makes each pixel of `y` the weighted sum of the runs of `channels` values that start at its offsets in `x`.
  void (*blend)(const T* x, const BlendTable<T>& table, int64_t pixels, int64_t channels, T* y);
};

}  // namespace ortolan
