#pragma once

#include "tensor/tensor.h"

namespace ortolan::onnx {

// Throws in a build without sparse tensors.
void RequireSparseTensors();

// The dense tensor that has these values at these indices, and zeros elsewhere.
Tensor Scatter(const Tensor& values, const Tensor& indices, const Shape& shape);

}  // namespace ortolan::onnx
