#pragma once

// The two passes of every norm that works channel by channel, for float32 and float64 in either layout.

#include <cstdint>

#include "base/threads/context.h"
#include "ops/nn/images.h"
#include "ortolan/function_ref.h"

namespace ortolan {

// The mean and the variance of some numbers.
struct Spread {
  double count = 0, mean = 0, squares = 0;

  double variance() const { return squares / count; }
  void Merge(const Spread& other);
};

// Computes the mean and variance of each channel of each image, as [batch, channels].
void MeasureChannels(const Context& context, const Images& x, Spread* spreads);

struct Normalizer {
  double center, scale, shift;
};

// y = (x - center) scale + shift, in the layout of `x`. Channel c of batch entry n takes normalizer number
// (n * channels + c) % `count`, where `count` is the number of channels, or that times the batch.
void NormalizeChannels(const Context& context, const Images& x, int64_t count,
                       FunctionRef<Normalizer(int64_t number)> normalizer, Tensor y);

}  // namespace ortolan
