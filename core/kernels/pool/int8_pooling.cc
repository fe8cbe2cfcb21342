#include <algorithm>
#include <cstring>

#include "kernels/conv/int8_convolution.h"
#include "kernels/conv/window_geometry.h"

namespace ortolan {
namespace {

template <class Byte>
void KeepLarger(const uint8_t* x, uint8_t* y, int64_t count) {
  const auto* __restrict values = reinterpret_cast<const Byte*>(x);
  auto* __restrict largest = reinterpret_cast<Byte*>(y);
  for (int64_t i = 0; i < count; ++i) largest[i] = std::max(largest[i], values[i]);
}

double CyclesPerLine(const Window& window, int64_t channels) {
  const auto& [depth, height, width] = window.axes;
  const auto taps = [](const WindowAxis& axis) { return static_cast<double>(std::min(axis.kernel, axis.input)); };
  return taps(depth) * taps(height) * static_cast<double>(width.input * channels) / 16 +
         (1 + taps(width)) * static_cast<double>(width.output) * static_cast<double>(10 + channels / 16);
}

// Visits the input lines under an output line, which are numbered through the whole batch.
void ForEachLineUnder(const Window& window, const OutputLine& line, FunctionRef<void(int64_t)> visit) {
  const WindowAxis &depth = window.axes[0], &height = window.axes[1];
  const IndexRange planes = TapsOn(depth, line.depth, {0, depth.input});
  const IndexRange rows = TapsOn(height, line.height, {0, height.input});
  for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
    const int64_t first = (line.image * depth.input + Position(depth, line.depth, plane)) * height.input;
    for (int64_t row = rows.begin; row < rows.end; ++row) visit(first + Position(height, line.height, row));
  }
}

}  // namespace

// Pools in two passes: first across the input lines under an output line, in long vector loops, and then along the
// resulting line.
void MaxPoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& given, uint8_t* y) {
  const Window window = WithoutOverflow(given);
  const WindowAxis &depth = window.axes[0], &height = window.axes[1], &width = window.axes[2];
  const auto keep_larger = x.params.is_signed ? KeepLarger<int8_t> : KeepLarger<uint8_t>;
  const int64_t length = width.input * channels;
  const Scratch<uint8_t> scratch(context, length, context.threads());
  context.ParallelFor(x.count * depth.output * height.output, CyclesPerLine(window, channels), [&](Chunk chunk) {
    uint8_t* merged = scratch.data(chunk.thread);
    OutputLine line(window, chunk.begin);
    for (int64_t number = chunk.begin; number < chunk.end; ++number, line.Advance(window)) {
      std::memset(merged, x.params.lowest(), length);
      ForEachLineUnder(window, line, [&](int64_t input) { keep_larger(x.data + input * length, merged, length); });
      uint8_t* to = y + number * width.output * channels;
      std::memset(to, x.params.lowest(), width.output * channels);
      for (int64_t output = 0; output < width.output; ++output, to += channels) {
        if (output % 1024 == 1023) context.CheckStop();
        const IndexRange columns = TapsOn(width, output, {0, width.input});
        for (int64_t tap = columns.begin; tap < columns.end; ++tap) {
          keep_larger(merged + Position(width, output, tap) * channels, to, channels);
        }
      }
    }
  });
}

// In the same two passes, with sums of levels in floats.
void AveragePoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& given,
                     bool counts_padding, const QuantParams& params, uint8_t* y, Isa isa) {
  const Window window = WithoutOverflow(given);
  const WindowAxis &depth = window.axes[0], &height = window.axes[1], &width = window.axes[2];
  const auto& kernels = Kernels<Int8ElementKernels>(isa);
  const Dequantization levels = DequantizationOf({1, x.params.zero, x.params.is_signed});
  const int64_t length = width.input * channels, results = width.output * channels;
  const Scratch<float> scratch(context, length + results, context.threads());
  const auto counted = [&](int axis, int64_t output) {
    const WindowAxis& along = given.axes[axis];
    const IndexRange padded = {-along.pad_before, along.input + along.pad_after};
    return static_cast<float>(TapsOn(along, output, counts_padding ? padded : IndexRange{0, along.input}).size());
  };
  context.ParallelFor(x.count * depth.output * height.output, 2 * CyclesPerLine(window, channels), [&](Chunk chunk) {
    float *merged = scratch.data(chunk.thread), *means = merged + length;
    OutputLine line(window, chunk.begin);
    for (int64_t number = chunk.begin; number < chunk.end; ++number, line.Advance(window)) {
      std::fill_n(merged, length + results, 0.0F);
      ForEachLineUnder(window, line,
                       [&](int64_t input) { kernels.accumulate(x.data + input * length, levels, merged, length); });
      const float lines = counted(0, line.depth) * counted(1, line.height);
      for (int64_t output = 0; output < width.output; ++output) {
        if (output % 1024 == 1023) context.CheckStop();
        float* __restrict sums = means + output * channels;
        const IndexRange columns = TapsOn(width, output, {0, width.input});
        for (int64_t tap = columns.begin; tap < columns.end; ++tap) {
          const float* terms = merged + Position(width, output, tap) * channels;
          for (int64_t channel = 0; channel < channels; ++channel) sums[channel] += terms[channel];
        }
        const float factor = x.params.scale / (lines * counted(2, output));
        for (int64_t channel = 0; channel < channels; ++channel) sums[channel] *= factor;
      }
      kernels.quantize(means, params.scale, RequantizationOf(params), y + number * results, results);
    }
  });
}

}  // namespace ortolan
