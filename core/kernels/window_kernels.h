#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/finish.h"
#include "kernels/window.h"

namespace ortolan {

// Neighbouring outputs whose windows have the same taps on the image, and in which each channel stands alone.
struct WindowRun {
  struct Taps {
    int64_t count;
    int64_t x_step, weight_step;
  };

  int64_t pixels, channels;
  Taps taps[Window::kAxes];
  const float* x;        // The first tap of the first output.
  const float* weights;  // Of that tap, one for each channel.
  float* y;
  int64_t x_step, y_step;  // From one output to the next.
  Finish finish;
};

struct WindowKernels {
  using Kernel = void (*)(const WindowRun& run);

  Kernel weighted_sum;
  Kernel sum;
  Kernel max;  // NaN if any tap is.
};

}  // namespace ortolan
