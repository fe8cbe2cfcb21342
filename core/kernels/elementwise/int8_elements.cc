#include "kernels/elementwise/int8_elements.h"

#include <algorithm>
#include <cmath>

#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

Requantization RequantizationOf(const QuantParams& params, const ScalarFunction& activation) {
  const auto low = static_cast<float>(params.lowest() - params.zero), high = low + 255;
  if (activation.op != ScalarOp::kClip) return {low, high, params.zero};
  return {std::clamp(activation.alpha / params.scale, low, high), std::clamp(activation.beta / params.scale, low, high),
          params.zero};
}

Dequantization DequantizationOf(const QuantParams& params, float divisor) {
  return {static_cast<uint32_t>(-params.lowest()), static_cast<uint32_t>(params.zero - params.lowest()),
          params.scale / divisor};
}

void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa) {
  context.ParallelFor(count, 0.4, [&](Chunk chunk) {
    Kernels<Int8ElementKernels>(isa).quantize(x + chunk.begin, params.scale, RequantizationOf(params), y + chunk.begin,
                                              chunk.size());
  });
}

void DequantizeInt8(const Context& context, const uint8_t* x, const QuantParams& params, float* y, int64_t count,
                    Isa isa) {
  context.ParallelFor(count, 0.3, [&](Chunk chunk) {
    Kernels<Int8ElementKernels>(isa).dequantize(x + chunk.begin, DequantizationOf(params), y + chunk.begin,
                                                chunk.size());
  });
}

FloatRange RangeWithZero(const Context& context, const float* x, int64_t count, Isa isa) {
  const int threads = context.threads();
  const Scratch<FloatRange> ranges(context, 1, threads);
  for (int thread = 0; thread < threads; ++thread) *ranges.data(thread) = {};
  const auto widen = [](FloatRange& range, FloatRange by) {
    range = {std::min(range.least, by.least), std::max(range.most, by.most)};
  };
  context.ParallelFor(count, 0.25, [&](Chunk chunk) {
    widen(*ranges.data(chunk.thread), Kernels<Int8ElementKernels>(isa).range(x + chunk.begin, chunk.size()));
  });
  FloatRange whole = {};
  for (int thread = 0; thread < threads; ++thread) widen(whole, *ranges.data(thread));
  return whole;
}

QuantParams ParamsCovering(FloatRange range) {
  const auto [low, high] = range;
  const float scale = high == low ? 1 : (high - low) / 255;
  return {scale, static_cast<int32_t>(std::nearbyint(std::min(255.0F, std::max(0.0F, -low / scale))))};
}

Int8Softmax PrepareSoftmax(const QuantParams& x, const QuantParams& y) {
  // Smaller terms become 0, so that no product of two is subnormal. They are below a thousandth of any result's step.
  constexpr double kLeastTerm = 1e-18;
  Int8Softmax softmax = {
      .flip = static_cast<uint8_t>(x.lowest()), .result_scale = y.scale, .result = RequantizationOf(y)};
  for (int distance = 0; distance < 256; ++distance) {
    const double term = std::exp(-double{x.scale} * distance);
    softmax.exponentials[distance] = term < kLeastTerm ? 0 : static_cast<float>(term);
    if (distance % 16 == 0) softmax.sixteenths[distance / 16] = softmax.exponentials[distance];
  }
  return softmax;
}

void SoftmaxInt8(const Context& context, const Int8Softmax& softmax, const uint8_t* x, uint8_t* y, int64_t rows,
                 int64_t length, Isa isa) {
  const Scratch<float> scratch(context, RoundUp(length, kMostLanes), context.threads());
  context.ParallelFor(rows, 40 + 0.5 * static_cast<double>(length), [&](Chunk chunk) {
    Kernels<Int8ElementKernels>(isa).softmax(softmax, x + chunk.begin * length, y + chunk.begin * length, chunk.size(),
                                             length, scratch.data(chunk.thread));
  });
}

}  // namespace ortolan
