#pragma once

#include "graph/weight_loader.h"

namespace ortolan::onnx {

// Throws in a build without sparse tensors.
void RequireSparseTensors();

// The dense tensor that has these values at these indices, and zeros elsewhere. With a loader, a large one is deferred.
Tensor Scatter(const Tensor& values, const Tensor& indices, const Shape& shape, WeightLoader* loader = nullptr);

}  // namespace ortolan::onnx
