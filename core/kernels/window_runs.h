#pragma once

#include <cstdint>

#include "base/context.h"
#include "base/function_ref.h"
#include "kernels/window_kernels.h"

// The loops around WindowKernels that pooling and depthwise convolutions share.
namespace ortolan {

// Images are dense and channels-last.
struct ChannelwiseProblem {
  const float* x;
  const float* weights;  // [depth, height, width, channels], or null.
  float* y;
  int64_t batch, channels;
  Window window;  // Tamed.
};

struct RunPlace {
  int64_t output[Window::kAxes];  // The position of the run's first output in its image.
  int64_t channel;
};

// Covers the outputs with runs, in parallel. The body gets them without a Finish, and may change them.
void ForEachRun(const Context& context, const ChannelwiseProblem& problem,
                FunctionRef<void(WindowRun& run, const RunPlace& place)> body);

}  // namespace ortolan
