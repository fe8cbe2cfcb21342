#pragma once

// Einsum as views, sums and products, which any provider can compute.

#include <span>

#include "ops/linear/einsum_equation.h"
#include "tensor/tensor.h"

namespace ortolan {

// Its inputs have any strides. Products broadcast, and are dense and of that `shape`.
class TensorArithmetic {
 public:
  // The axes stay, with size 1.
  virtual Tensor Sum(const Tensor& x, const Shape& axes) const = 0;
  virtual Tensor Reshape(const Tensor& x, const Shape& shape) const = 0;
  virtual Tensor MatrixProduct(const Tensor& a, const Tensor& b, const Shape& shape) const = 0;
  virtual Tensor ElementProduct(const Tensor& a, const Tensor& b, const Shape& shape) const = 0;

 protected:
  ~TensorArithmetic() = default;
};

// The tensors fit the equation, and none is empty. The result may be a view.
Tensor Contract(const TensorArithmetic& arithmetic, const EinsumEquation& equation, std::span<const Tensor> tensors);

}  // namespace ortolan
