#pragma once

#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// c = a b for stacks of matrices with any strides, whose leading axes broadcast to those of `c`. That has dense rows
// which do not overlap, and may be float32 where the others have 16 bits. Sums are in float32.
void Multiply(const Step& step, const Tensor& a, const Tensor& b, Tensor c);

}  // namespace ortolan::cuda
