#pragma once

// Lets operators that copy give their output the same memory layout as their input.

#include <span>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// The axes by falling stride, whether or not there are gaps. A broadcast axis, or one of size 1, keeps its place.
Shape MemoryOrder(const Tensor& tensor);

// The order that all of these tensors lie in, or else that of dense ones. They are of one rank, and at least one.
Shape SharedOrder(std::span<const Tensor* const> tensors);

// Copies the parts one after another along an axis of `whole`, which they fill. One of length 0 is passed over.
void Concatenate(const Context& context, std::span<const Tensor* const> parts, int64_t axis, const Tensor& whole);

// Views without an axis, at one index of it, and with a new axis of size 1.
Tensor Selected(const Tensor& tensor, int64_t axis, int64_t index);
Tensor WithNewAxis(const Tensor& tensor, int64_t axis);

}  // namespace ortolan
