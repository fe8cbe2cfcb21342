#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/conv/window.h"

namespace ortolan {

// Images are dense and channels-last: [batch, depth, height, width, channels]. A channels-first image is one of
// batch * channels entries and a single channel.
struct PoolProblem {
  enum Kind : uint8_t {
    kMax,
    kSum,
    kAverage,             // Of the taps that fall on the image.
    kAverageWithPadding,  // Of those that fall on the image or its padding; a last window may reach past both.
  };

  Kind kind;
  const float* x;
  float* y;
  int64_t batch, channels;
  Window window;
};

// Whether pooling channels-first images in their own layout is faster than transposing them first.
bool SuitsPlanes(const Window& window);

void Pool(const Context& context, const PoolProblem& problem, Isa isa = ActiveIsa());

}  // namespace ortolan
