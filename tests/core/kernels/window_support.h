#pragma once

// What the tests of convolutions and pooling share.

#include "kernels/conv/window.h"
#include "kernels/support.h"

namespace ortolan::testing {

// With as many outputs as fit.
inline WindowAxis Axis(int64_t input, int64_t kernel, int64_t stride = 1, int64_t pad_before = 0, int64_t pad_after = 0,
                       int64_t dilation = 1) {
  const int64_t room = input + pad_before + pad_after - (kernel - 1) * dilation - 1;
  return {kernel, stride, dilation, pad_before, pad_after, input, room < 0 ? 0 : room / stride + 1};
}

inline Window RandomWindow(Random& random) {
  Window window;
  const int first = random.Pick({0, 1, 1, 1, 2});
  for (int index = first; index < Window::kAxes; ++index) {
    const int64_t longest = index == 2 && first > 0 ? 19 : 6;
    const int64_t input = random.OneIn(30) ? 0 : random.Between(1, longest);
    const int64_t kernel = random.Pick({1, 2, 3, 3, first == 0 ? 1 : 5}), stride = random.Pick({1, 1, 1, 2, 2, 3});
    const int64_t before = random.Pick({0, 0, 1, 1, 3}), after = random.Pick({0, 1, 1, 4});
    window.axes[index] = Axis(input, kernel, stride, before, after, random.Pick({1, 1, 1, 2}));
  }
  return window;
}

// Windows whose positions, in floats, overflow 64 bits.
inline std::vector<Window> FarReachingWindows() {
  constexpr int64_t kFar = int64_t{1} << 58;
  std::vector<Window> windows;
  for (const WindowAxis& axis : {Axis(5, 3, kFar, kFar, kFar), Axis(5, 3, 1, kFar, kFar, kFar), Axis(5, 3, INT64_MAX),
                                 Axis(5, 1, 1, 0, 0, INT64_MAX)}) {
    windows.push_back({{{}, axis, Axis(6, 3, 1, 1, 1)}});
    windows.push_back({{{}, Axis(6, 3, 1, 1, 1), axis}});
    windows.push_back({{axis, axis, axis}});
  }
  return windows;
}

inline int64_t Count(const Window& window, int64_t WindowAxis::* size) {
  return window.axes[0].*size * window.axes[1].*size * window.axes[2].*size;
}

inline std::string Describe(const Window& window) {
  std::string text;
  for (const WindowAxis& axis : window.axes) {
    text += Format("[{} to {}, kernel {}, stride {}, dilation {}, pads {} {}]", axis.input, axis.output, axis.kernel,
                   axis.stride, axis.dilation, axis.pad_before, axis.pad_after);
  }
  return text;
}

inline constexpr int64_t kOnPadding = -1, kPastPadding = -2;

// The pixel that a tap of an output reads, both counted through the whole batch; or one of the two above.
inline int64_t PixelOf(const Window& window, int64_t output, int64_t tap) {
  int64_t pixel = 0, step = 1;
  bool inside = true;
  for (int index = Window::kAxes - 1; index >= 0; --index) {
    const WindowAxis& axis = window.axes[index];
    const int64_t position = output % axis.output * axis.stride - axis.pad_before + tap % axis.kernel * axis.dilation;
    if (position >= axis.input + axis.pad_after) return kPastPadding;
    inside = inside && position >= 0 && position < axis.input;
    if (inside) pixel += position * step;
    step *= axis.input;
    output /= axis.output;
    tap /= axis.kernel;
  }
  return inside ? pixel + output * step : kOnPadding;
}

}  // namespace ortolan::testing
