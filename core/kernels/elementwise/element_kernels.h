#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Functions of one float that, unlike an Activation, no other kernel applies to its results. Each means what the ONNX
// operator of that name does, with its attributes as alpha and beta.
enum class Curve : uint8_t {
  kAbs,
  kNeg,
  kSign,
  kReciprocal,
  kFloor,
  kCeil,
  kRound,
  kExpm1,
  kLog1p,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSelu,
  kCelu,
  kMish,
  kSoftsign,
  kThresholdedRelu,
  kShrink,
};

// A step is 1, or 0 to repeat one value.
struct Quantization {
  const float *scale, *zero;
  int64_t scale_step, zero_step;
};

// Loops over one run of floats, on the calling thread. An output may be the very same memory as an input.
struct ElementKernels {
  void (*apply)(Curve curve, float alpha, float beta, const float* x, float* y, int64_t count);
  void (*prelu)(const float* x, const float* slope, float* y, int64_t count);

  // y = clamp(round(x / scale) + zero), where NaN takes the lowest value.
  void (*quantize)(const float* x, const Quantization& by, float low, float high, int32_t* y, int64_t count);
  // y = (x - zero) scale
  void (*dequantize)(const float* x, const Quantization& by, float* y, int64_t count);
};

}  // namespace ortolan
