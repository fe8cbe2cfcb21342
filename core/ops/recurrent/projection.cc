#include "ops/recurrent/projection.h"

#include "kernels/gemm/gemm.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"

namespace ortolan {
namespace {

Tensor OwnCopy(const Context& context, const Tensor& tensor) {
  Tensor copy(tensor.type(), tensor.shape());
  Copy(context, tensor, copy);
  return copy;
}

}  // namespace

Projection::Projection(const Context& context, const Tensor& weights, const Tensor& bias)
    : inputs_(weights.dim(1)), outputs_(weights.dim(0)), bias_(bias ? OwnCopy(context, bias) : Tensor()) {
  if (weights.type() == DataType::kFloat32) {
    const MatrixView view = {weights.data<float>(), inputs_, outputs_, weights.stride(1), weights.stride(0)};
    matrix_ = PackedTensor(context, view, MatrixLayout(inputs_, outputs_));
  } else {
    matrix_ = OwnCopy(context, weights.Permuted(Shape{1, 0}));
  }
}

void Projection::Apply(const Context& context, const float* x, int64_t rows, float* y, int64_t y_stride,
                       bool add) const {
  Gemm(context, {x, rows, inputs_, inputs_}, AsPacked<MatrixLayout>(matrix_), y, y_stride,
       {.bias = bias_ ? bias_.data<float>() : nullptr, .residual = add ? y : nullptr});
}

void Projection::Apply(const Context& context, const double* x, int64_t rows, double* y, int64_t y_stride,
                       bool add) const {
  const double* bias = bias_ ? bias_.data<double>() : nullptr;
  for (int64_t row = 0; bias != nullptr && row < rows; ++row) {
    double* sums = y + row * y_stride;
    for (int64_t i = 0; i < outputs_; ++i) sums[i] = (add ? sums[i] : 0) + bias[i];
  }
  const BatchOffsets only;
  Gemm(context, {x, rows, inputs_, inputs_}, {matrix_.data<double>(), inputs_, outputs_, outputs_}, y, y_stride,
       {&only, 1}, add || bias != nullptr);
}

}  // namespace ortolan
