#pragma once

#include <cstdint>

#include "graph/patch.h"
#include "kernels/gemm/gemm.h"
#include "ops/nn/images.h"
#include "ops/nn/sliding.h"

namespace ortolan {

// The attributes of ConvTranspose, and where they put the window of each input pixel.
struct TransposedSliding {
  Sliding sliding;
  int64_t groups;
  Shape output_padding, output_shape;

  explicit TransposedSliding(const Attributes& attributes);

  // The size of a spatial axis of the output before its pads are taken off.
  Dim Unpadded(size_t axis, const Dim& input, const Dim& kernel) const;
  WindowAxes WindowsOn(const Shape& y, const Shape& x, const Shape& weights) const;
};

// Each pixel of `x` is a window on `y`, as `axes` say. One matrix product gives the values of all its taps, and
// FoldWindows adds them. Both are channels-last, in float32 or float64, and `bias` may be no tensor. The weights are a
// tensor, or else the matrix of one group, with a row for each input channel and the output channels last.
void ConvolveTransposed(const Context& context, const Images& x, const Tensor& weights, const PackedMatrix* packed,
                        const Tensor& bias, int64_t groups, const WindowAxes& axes, Tensor y);

// The CPU provider's rule for ConvTranspose: packs constant weights once, which a run would otherwise do.
bool PackTransposedWeights(Patch& patch, const Context& context);

}  // namespace ortolan
