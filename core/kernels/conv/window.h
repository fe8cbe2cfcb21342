#pragma once

#include <cstdint>

namespace ortolan {

// How a window slides along one spatial axis. Output o reads input o * stride - pad_before + tap * dilation.
struct WindowAxis {
  int64_t kernel = 1, stride = 1, dilation = 1;
  int64_t pad_before = 0, pad_after = 0;
  int64_t input = 1, output = 1;
};

// Depth, height and width. With fewer spatial axes, the first ones keep their defaults.
struct Window {
  static constexpr int kAxes = 3;

  WindowAxis axes[kAxes];
};

}  // namespace ortolan
