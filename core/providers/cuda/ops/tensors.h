#pragma once

// What operators do with whole device tensors of any strides. New ones lie in the run's arena. An input of one element
// may be on the host instead, and then travels as an argument of the kernel.

#include <initializer_list>
#include <span>

#include "providers/cuda/kernels/elementwise.h"
#include "providers/cuda/runtime/stream.h"
#include "tensor/tensor.h"

namespace ortolan::cuda {

using Operands = std::span<const Tensor>;

// Broadcasts the inputs to the shape of `y`, which may be one of them. Of `problem`, only the function need be set.
void MapInto(Stream& stream, MapProblem problem, Operands inputs, Tensor y);
inline void MapInto(Stream& stream, const MapProblem& problem, std::initializer_list<Tensor> inputs, Tensor y) {
  MapInto(stream, problem, Operands(inputs), std::move(y));
}
// Into a new tensor of the type that the function gives.
Tensor Map(Stream& stream, ScalarOp op, std::initializer_list<Tensor> inputs);

// Broadcasts and converts.
void Copy(Stream& stream, const Tensor& source, Tensor destination);
void Fill(Stream& stream, double value, Tensor destination);

// Each of these gives the tensor itself, or a view, where it can, and else a copy.
Tensor Dense(Stream& stream, const Tensor& tensor);
Tensor DenseInOrder(Stream& stream, const Tensor& tensor, std::span<const int64_t> order);
Tensor Reshaped(Stream& stream, const Tensor& tensor, const Shape& shape);
Tensor Converted(Stream& stream, const Tensor& tensor, DataType type);

// 0, 1, and so on, as int64.
Tensor CountTo(Stream& stream, int64_t count);

// Whether a tensor's address is a multiple of `count` elements.
bool Aligned(const Tensor& tensor, int64_t count);
// Whether each of its lines along `axis` is a whole number of aligned packs of that many.
bool LiesInPacks(const Tensor& tensor, int64_t axis, int64_t count);

}  // namespace ortolan::cuda
