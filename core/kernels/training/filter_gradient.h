#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/conv/window.h"

namespace ortolan {

// The gradient of a convolution's weights. Images are dense and channels-last, and none is empty.
struct FilterGradientProblem {
  const float *x, *dy;
  float* dw;  // Dense [groups, outputs, inputs, taps].
  int64_t batch, groups;
  int64_t outputs, inputs;  // Channels of one group.
  Window window;
};

void DifferentiateFilter(const Context& context, const FilterGradientProblem& problem, Isa isa = ActiveIsa());

}  // namespace ortolan
