#pragma once

// What operators do with whole tensors of any type and any strides. New tensors take the context's memory.

#include "base/threads/context.h"
#include "tensor/convert.h"
#include "tensor/tensor.h"

namespace ortolan {

// Broadcasts `source` to the shape of `destination`, which is often a view, and has the same type.
void Copy(const Context& context, const Tensor& source, Tensor destination);

// Sets every element to 0, false or "".
void Zero(const Context& context, Tensor destination);

// Each of these gives the tensor itself, or a view, where it can, and else a copy.
Tensor Dense(const Context& context, const Tensor& tensor);
Tensor DenseInOrder(const Context& context, const Tensor& tensor, std::span<const int64_t> order);
Tensor Reshaped(const Context& context, const Tensor& tensor, const Shape& shape);
// Converts to another element type. The result is dense if the input is. Strings cannot be converted.
Tensor Converted(const Context& context, const Tensor& tensor, DataType type, Rounding rounding = {});

// Between tensors of the same shape and strides, without gaps.
void ConvertInto(const Context& context, const Tensor& source, Tensor destination, Rounding rounding = {});

// The order of axes that puts the channels of [batch, channels, ...] last. Convolutions give their results so.
Shape ChannelsLast(int64_t rank);

}  // namespace ortolan
