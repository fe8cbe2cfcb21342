#pragma once

// Convolutions of int8 and uint8, of which a matrix product is the one with a single tap. Sums are exact, and results
// are the same on every instruction set. Images are dense and channels-last.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/conv/window.h"
#include "kernels/elementwise/activation.h"
#include "kernels/gemm/int8_filter.h"

namespace ortolan {

// How bytes stand for real numbers: (level - zero) scale.
struct QuantParams {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;

  int32_t lowest() const { return is_signed ? -128 : 0; }
  friend bool operator==(const QuantParams&, const QuantParams&) = default;
};

// A sum becomes the real number activation((sum + offset) input scale * weight scale + bias + residual).
struct Int8Epilogue {
  enum Output : uint8_t { kSums, kFloats, kBytes };

  Output output = kSums;
  // One for each output channel, or null.
  const int32_t* offsets = nullptr;
  const float *weight_scales = nullptr, *bias = nullptr;
  // Of the result's type and layout, and possibly the same memory; or null.
  const void* residual = nullptr;
  Activation activation;

  // Bytes take no activation but Relu or Clip. They are rounded to `params` before a residual is added, and the total
  // then has an activation and a params of its own.
  QuantParams params, residual_params, total_params;
  Activation total_activation;
};

struct Int8Images {
  const uint8_t* data;
  int64_t count;
  QuantParams params;
};

// `window` has the kernel and dilations that the filter was packed for.
void ConvolveInt8(const Context& context, const Int8Images& x, const Window& window, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue);

// y = saturate(round(x / scale) + zero), where NaN takes the lowest level.
void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa = ActiveIsa());

// Takes the largest level in each window, or the lowest there is where the window misses the image.
void MaxPoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& window, uint8_t* y);

}  // namespace ortolan
