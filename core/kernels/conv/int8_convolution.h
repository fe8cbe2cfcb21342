#pragma once

// Convolutions of int8 and uint8. A matrix product is a convolution with a single tap. Sums are exact, and results
// are the same on every instruction set. Images are dense and channels-last.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/conv/int8_filter.h"
#include "kernels/conv/window.h"
#include "kernels/gemm/epilogue.h"

namespace ortolan {

// An 8-bit value q stands for the real number (q - zero) scale.
struct QuantParams {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;

  int32_t lowest() const { return is_signed ? -128 : 0; }
  friend bool operator==(const QuantParams&, const QuantParams&) = default;
};

// An Epilogue between dequantisation and requantisation. A sum stands for the real number
// (sum + offset) input scale * weight scale, and `real` is applied to that.
struct Int8Epilogue {
  enum Output : uint8_t { kSums, kFloats, kInt8 };

  Output output = kSums;
  // One for each output channel, or null.
  const int32_t* offsets = nullptr;
  const float* weight_scales = nullptr;
  Epilogue real;

  // With kInt8, `real` has no residual, and no activation but kClip. Its result is quantised to `params`. An 8-bit
  // residual is added after that, and the total has a kClip and parameters of its own.
  const uint8_t* int8_residual = nullptr;  // Laid out as the result is, and possibly the same memory; or null.
  QuantParams params, residual_params, total_params;
  ScalarFunction total_activation;
};

struct Int8Images {
  const uint8_t* data;
  int64_t count;
  QuantParams params;
};

// `window` has the kernel and dilations that the filter was packed for.
void ConvolveInt8(const Context& context, const Int8Images& x, const Window& window, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue);

// y = saturate(round(x / scale) + zero), where NaN gives the lowest value.
void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa = ActiveIsa());

// Takes the largest value in each window, or the lowest of the type where the window misses the image.
void MaxPoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& window, uint8_t* y);

}  // namespace ortolan
