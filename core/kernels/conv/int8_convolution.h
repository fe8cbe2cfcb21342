#pragma once

// Convolutions and pooling of int8 and uint8. A product with constant weights is a convolution with a single tap.
// Images are dense and channels-last.

#include <cstdint>

#include "kernels/conv/int8_product.h"
#include "kernels/conv/window.h"

namespace ortolan {

struct Int8Images {
  const uint8_t* data;
  int64_t count;
  QuantParams params;
};

// `window` has the kernel and dilations that the filter was packed for.
void ConvolveInt8(const Context& context, const Int8Images& x, const Window& window, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue);

// Takes the largest value in each window, or the lowest of the type where the window misses the image.
void MaxPoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& window, uint8_t* y);

// Quantises the mean of each window, in which the padding counts as 0 or does not count at all.
void AveragePoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& window,
                     bool counts_padding, const QuantParams& params, uint8_t* y, Isa isa = ActiveIsa());

}  // namespace ortolan
