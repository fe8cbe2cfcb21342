#pragma once

// Resamples a tensor one axis after another, by tables that say where each output position reads.

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

struct AxisSamples {
  int64_t axis;
  Tensor indices;  // int64 [outputs, taps], all inside the axis.
  Tensor weights;  // The same shape, of the data's type; or no tensor, where a single tap is copied.
};

// `x` and `y` are dense and not empty, and `samples` go by rising axis.
void Resample(const Context& context, Tensor x, std::span<const AxisSamples> samples, Tensor y);

}  // namespace ortolan
