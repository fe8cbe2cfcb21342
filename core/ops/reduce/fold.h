#pragma once

#include "base/context.h"
#include "kernels/fold_kernels.h"
#include "tensor/tensor.h"

namespace ortolan {

// Folds distinct `axes`, counted from the front, to size 1. Takes any strides, and float32, float64, int32, int64 or
// uint64; integers wrap around. The result is new and has no gaps, and its axes lie in the order that those of `x` do.
// How the work is split depends on the shape alone.
Tensor Folded(const Context& context, const Tensor& x, const Shape& axes, Fold fold);

}  // namespace ortolan
