#pragma once

#include "base/threads/context.h"
#include "graph/dim.h"
#include "kernels/gemm/gemm.h"
#include "tensor/tensor.h"

namespace ortolan {

// Of a float32 tensor of rank 2 or more.
MatrixView FirstMatrix(const Tensor& stack);

// A matrix that has a row for each run along the last axis.
Tensor AsRows(const Context& context, const Tensor& tensor);

// The shape of NumPy's matmul. Throws where the operands do not fit.
Dims MatMulShape(const Dims& a, const Dims& b);

// c = a b for stacks of matrices with any strides, whose leading axes broadcast to those of the dense `c`. Takes
// float32, float64, int32, int64 and uint64; integers wrap around.
void MultiplyMatrices(const Context& context, const Tensor& a, const Tensor& b, Tensor c);

}  // namespace ortolan
