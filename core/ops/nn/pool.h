#pragma once

#include "base/threads/context.h"
#include "kernels/pool/pooling.h"
#include "ops/nn/images.h"
#include "ops/nn/sliding.h"

namespace ortolan {

// What the sum of a window is divided by. `output` is its row-major number.
double Divisor(PoolProblem::Kind kind, const WindowAxes& axes, int64_t output);

// Pools float32 or float64 images into `y`, which has their layout.
void PoolImages(const Context& context, PoolProblem::Kind kind, const Images& x, const WindowAxes& axes, Tensor y);

// The same with one window that covers each image.
void PoolWholeImages(const Context& context, PoolProblem::Kind kind, const Images& x, Tensor y);

// Takes maxima, and gives in `indices` the row-major number of the first pixel that holds each, or -1 if none does.
void FindMaxima(const Context& context, const Images& x, const WindowAxes& axes, Tensor y, Tensor indices);

}  // namespace ortolan
