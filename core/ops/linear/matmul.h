#pragma once

#include "base/context.h"
#include "graph/dim.h"
#include "tensor/tensor.h"

namespace ortolan {

// The shape of NumPy's matmul. Throws where the operands do not fit.
Dims MatMulShape(const Dims& a, const Dims& b);

// c = a b for stacks of matrices with any strides, whose leading axes broadcast to those of the dense `c`. Takes
// float32, float64, int32, int64 and uint64; integers wrap around.
void MultiplyMatrices(const Context& context, const Tensor& a, const Tensor& b, Tensor c);

}  // namespace ortolan
