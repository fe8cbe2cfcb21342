#pragma once

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// c = (a - a_zero) (b - b_zero), exactly, for stacks of int8 or uint8 matrices with any strides, whose leading axes
// broadcast to those of the dense int32 `c`. Each zero point has its matrix's type and broadcasts to its shape; that of
// `b` is the same in every row.
void MultiplyIntegers(const Context& context, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero, Tensor c);

}  // namespace ortolan
