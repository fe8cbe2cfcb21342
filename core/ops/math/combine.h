#pragma once

#include "base/threads/context.h"
#include "kernels/elementwise/vector_math.h"
#include "tensor/tensor.h"

namespace ortolan {

// y = operation(a, b) for an arithmetic operation, kAdd to kMin. The inputs have any strides and any types of number,
// and broadcast to `y`, which has no gaps and may be one of them. The work is done in the type ComputedAs(y.type()).
void CombineInto(const Context& context, ScalarOp operation, const Tensor& a, const Tensor& b, Tensor& y);

}  // namespace ortolan
