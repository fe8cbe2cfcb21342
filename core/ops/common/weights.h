#pragma once

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Constant weights or biases of a product, with zero for each subnormal number if that is far below the rounding of
// their largest. Weight decay leaves such numbers in dead channels, and Intel's processors take a hundred cycles for
// each product with one. Gives the tensor itself where there is nothing to change.
Tensor WithoutSubnormals(const Context& context, const Tensor& weights);

}  // namespace ortolan
