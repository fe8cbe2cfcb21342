#pragma once

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// In both, the inputs have any strides and any types of number, and broadcast to `y`, which has no gaps. The work is
// done in float32.

// y = saturate(round(x / scale) + zero), where `y` holds integers of at most 16 bits, or narrow floats.
void Quantize(const Context& context, const Tensor& x, const Tensor& scale, const Tensor& zero, Tensor& y,
              bool saturate = true);

// y = (x - zero) scale
void Dequantize(const Context& context, const Tensor& x, const Tensor& scale, const Tensor& zero, Tensor& y);

// For shape rules: gives the type back, or throws unless Quantize can write it.
DataType QuantizedType(DataType type);

}  // namespace ortolan
