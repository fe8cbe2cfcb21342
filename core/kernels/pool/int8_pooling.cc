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

}  // namespace

// Pools in two passes: first across the input lines under an output line, in long vector loops, and then along the
// resulting line.
void MaxPoolInt8(const Context& context, const Int8Images& x, int64_t channels, const Window& given, uint8_t* y) {
  const Window window = WithoutOverflow(given);
  const WindowAxis &depth = window.axes[0], &height = window.axes[1], &width = window.axes[2];
  const auto keep_larger = x.params.is_signed ? KeepLarger<int8_t> : KeepLarger<uint8_t>;
  const int64_t length = width.input * channels;
  const Scratch<uint8_t> scratch(context, length, context.threads());
  const auto taps = [](const WindowAxis& axis) { return static_cast<double>(std::min(axis.kernel, axis.input)); };
  const double cycles = taps(depth) * taps(height) * static_cast<double>(length) / 16 +
                        (1 + taps(width)) * static_cast<double>(width.output) * static_cast<double>(10 + channels / 16);
  context.ParallelFor(x.count * depth.output * height.output, cycles, [&](Chunk chunk) {
    uint8_t* merged = scratch.data(chunk.thread);
    OutputLine line(window, chunk.begin);
    for (int64_t number = chunk.begin; number < chunk.end; ++number, line.Advance(window)) {
      std::memset(merged, x.params.lowest(), length);
      const IndexRange planes = TapsOn(depth, line.depth, {0, depth.input});
      const IndexRange rows = TapsOn(height, line.height, {0, height.input});
      for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
        const int64_t first = (line.image * depth.input + Position(depth, line.depth, plane)) * height.input;
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          keep_larger(x.data + (first + Position(height, line.height, row)) * length, merged, length);
        }
      }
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

}  // namespace ortolan
