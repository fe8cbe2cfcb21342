#pragma once

#include "base/threads/context.h"
#include "kernels/norm/fold_kernels.h"
#include "tensor/tensor.h"

namespace ortolan {

struct Reduction {
  // The final step of a reduction. For the last, the exponentials of the elements are summed.
  enum Finish : uint8_t { kAsItIs, kMean, kRoot, kLog, kLogOfExponentials };

  Fold fold;
  Finish finish;
  DataType computed;  // Float32, float64, int32, int64 or uint64, and one of the first two for a root or a logarithm.
  DataType result;
};

// Folds distinct `axes`, counted from the front, to size 1. Takes any strides and any numbers, which it converts a
// block at a time; integers wrap around. The result is new and has no gaps, and its axes lie in the order that those of
// `x` do. How a sum is split depends on neither the threads nor the number of results.
Tensor Reduced(const Context& context, const Tensor& x, const Shape& axes, const Reduction& reduction);

// Float32 elements that are computed on request. They are numbered with the axes of `shape` in `order`.
struct ComputedElements {
  const Shape& shape;  // It has at least one element.
  const Shape& order;
  double cycles;  // For each element.
  FunctionRef<void(int thread, int64_t first, int64_t count, float* to)> compute;
};

// Gives the bits that a tensor of those elements, dense in that order, would give.
Tensor Reduced(const Context& context, const ComputedElements& x, const Shape& axes, const Reduction& reduction);

// The same without a finish, in the type that ComputedAs gives.
Tensor Folded(const Context& context, const Tensor& x, const Shape& axes, Fold fold);

}  // namespace ortolan
