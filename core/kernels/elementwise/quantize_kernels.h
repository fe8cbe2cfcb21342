#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// A step is 1, or 0 to repeat one value.
struct Quantization {
  const float *scale, *zero;
  int64_t scale_step, zero_step;
};

// Loops over one run of floats, on the calling thread. An output may be the very same memory as an input.
struct QuantizeKernels {
  // y = clamp(round(x / scale) + zero), where NaN takes the lowest value.
  void (*quantize)(const float* x, const Quantization& by, float low, float high, int32_t* y, int64_t count);
  // y = (x - zero) scale
  void (*dequantize)(const float* x, const Quantization& by, float* y, int64_t count);
};

}  // namespace ortolan
