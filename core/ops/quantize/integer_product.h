#pragma once

#include "base/threads/context.h"
#include "kernels/conv/int8_product.h"
#include "tensor/tensor.h"

namespace ortolan {

// An operand of a product: int8 or uint8 with any strides, whose leading axes broadcast to those of the result.
struct Int8Matrices {
  const Tensor& stack;
  QuantParams params;
};

// c = epilogue(a b), for a dense `c`. If `b_zeros` is a tensor, it replaces the zero point of `b`. It then broadcasts
// to the shape of `b`, and is the same in every row.
void MultiplyIntegers(const Context& context, const Int8Matrices& a, const Int8Matrices& b, const Tensor& b_zeros,
                      Tensor c, const Int8Epilogue& epilogue);

// c = (a - a_zero) (b - b_zero), exactly, for an int32 `c`. `a_zero` broadcasts to the shape of `a`, and is the same in
// every column.
void MultiplyIntegers(const Context& context, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero, Tensor c);

}  // namespace ortolan
