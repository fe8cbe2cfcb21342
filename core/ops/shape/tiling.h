#pragma once

#include "tensor/tensor.h"

namespace ortolan {

// A view of `x` that has the elements of Tile's result, in their order. Each axis becomes two, of which the outer one
// repeats the inner.
inline Tensor Repeated(const Tensor& x, const Shape& result) {
  Shape shape, strides;
  const auto add_axis = [&](int64_t size, int64_t stride) {
    if (size == 1) return;
    shape.push_back(size);
    strides.push_back(stride);
  };
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    add_axis(result[axis] / x.dim(axis), 0);
    add_axis(x.dim(axis), x.stride(axis));
  }
  return x.Strided(shape, strides);
}

}  // namespace ortolan
