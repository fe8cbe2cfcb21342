#pragma once

#include <cstdint>

#include "ops/nn/images.h"
#include "ops/nn/sliding.h"

namespace ortolan {

// Each pixel of `x` is a window on `y`, as `axes` say. One matrix product gives the values of all its taps, and Fold
// adds them. Both are channels-last, in float32 or float64, and `bias` may be no tensor.
void ConvolveTransposed(const Context& context, const Images& x, const Tensor& weights, const Tensor& bias,
                        int64_t groups, const WindowAxes& axes, Tensor y);

}  // namespace ortolan
