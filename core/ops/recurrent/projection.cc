#include "ops/recurrent/projection.h"

#include "graph/built.h"
#include "kernels/conv/int8_convolution.h"
#include "kernels/elementwise/int8_elements.h"
#include "kernels/gemm/gemm.h"
#include "kernels/operations.h"
#include "kernels/recurrent/step_product.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/linear/float_weights.h"
#include "ops/quantize/int8_weights.h"
#include "tensor/deferred.h"

namespace ortolan {
namespace {

constexpr bool kQuantizes = IsBuilt(kQuantizedLstm);

Tensor OwnCopy(const Context& context, const Tensor& tensor) {
  if (!tensor) return {};
  Tensor copy(tensor.type(), tensor.shape());
  Copy(context, tensor, copy);
  return copy;
}

// Takes [outputs, inputs]. Float64 weights are only transposed.
Tensor PackFloats(const Context& context, const Tensor& values) {
  if (values.type() == DataType::kFloat32) return PackFloat32(context, values.Permuted(Shape{1, 0}));
  Tensor matrix(values.type(), {values.dim(1), values.dim(0)});
  for (const WeightPiece& piece : PiecesOf(context, values, {1, values.dim(1)})) {
    Copy(context, piece.Read().Permuted(Shape{1, 0}), matrix.Sliced(1, piece.Along(0).begin, piece.Along(0).size()));
  }
  return matrix;
}

}  // namespace

WeightMatrix::WeightMatrix(const Tensor& values, Tensor scales, Tensor zeros)
    : values(values.ViewAs({values.SizeOfAxes(0, values.rank() - 1), values.dim(-1)})),
      scales(std::move(scales)),
      zeros(std::move(zeros)) {}

WeightMatrix WeightMatrix::Outputs(int64_t first, int64_t count) const {
  const auto part = [&](const Tensor& all) { return all ? all.Sliced(0, first, count) : Tensor(); };
  return {IsDeferred(values) ? Cropped(Context(), values, {first, 0}, {count, values.dim(1)}) : part(values),
          part(scales), part(zeros)};
}

Projection::Projection(const Context& context, const WeightMatrix& weights, const Tensor& bias)
    : inputs_(weights.values.dim(1)),
      outputs_(weights.values.dim(0)),
      bias_(OwnCopy(context, bias)),
      scales_(OwnCopy(context, weights.scales)) {
  const Tensor& values = weights.values;
  if (kQuantizes && quantized()) {
    matrix_ = Derived({"pack projection", nullptr, {values, weights.zeros}}, [&] {
      return PackInt8Weights(context, {.weights = values.Permuted(Shape{1, 0}), .zeros = weights.zeros});
    });
  } else {
    const Recipe recipe = {"pack projection", nullptr, {values}};
    matrix_ = Derived(recipe, [&] { return MadeOnce(recipe, [&] { return PackFloats(context, values); }); });
  }
}

void Projection::Apply(const Context& context, const float* x, int64_t rows, const ProjectedRows<float>& y) const {
  if (kQuantizes && quantized()) return ApplyQuantized(context, x, rows, y);
  const MatrixView left = {x, rows, inputs_, inputs_};
  const PackedMatrix right = AsPacked<MatrixLayout>(matrix_);
  const float *bias = bias_ ? bias_.data<float>() : nullptr, *residual = y.adds ? y.data : nullptr;
  if (y.step) return MultiplyStep(context, *y.step, left, right, y.data, y.stride, bias, residual);
  Gemm(context, left, right, y.data, y.stride, {.bias = bias, .residual = residual});
}

void Projection::ApplyQuantized(const Context& context, const float* x, int64_t rows,
                                const ProjectedRows<float>& y) const {
  context.Note("int8 recurrent steps", Operations(rows, inputs_, outputs_));
  const QuantParams params = ParamsCovering(RangeWithZero(context, x, rows * inputs_));
  const Scratch<uint8_t> codes(context, rows * inputs_);
  QuantizeToInt8(context, x, params, codes.data(), rows * inputs_);
  const auto multiply = [&](float* to, const float* residual) {
    ConvolveInt8(context, {codes.data(), rows, params}, Window(), AsPacked<Int8Layout>(matrix_), to,
                 {.output = Int8Epilogue::kFloats,
                  .weight_scales = scales_.data<float>(),
                  .real = {.bias = bias_ ? bias_.data<float>() : nullptr, .residual = residual}});
  };
  if (rows == 1 || y.stride == outputs_) return multiply(y.data, y.adds ? y.data : nullptr);
  const Scratch<float> dense(context, rows * outputs_);
  multiply(dense.data(), nullptr);
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = dense.data() + row * outputs_;
    float* to = y.data + row * y.stride;
    for (int64_t i = 0; i < outputs_; ++i) to[i] = y.adds ? to[i] + from[i] : from[i];
  }
}

void Projection::Apply(const Context& context, const double* x, int64_t rows, const ProjectedRows<double>& y) const {
  const double* bias = bias_ ? bias_.data<double>() : nullptr;
  for (int64_t row = 0; bias != nullptr && row < rows; ++row) {
    double* sums = y.data + row * y.stride;
    for (int64_t i = 0; i < outputs_; ++i) sums[i] = (y.adds ? sums[i] : 0) + bias[i];
  }
  const BatchOffsets only;
  Gemm(context, {x, rows, inputs_, inputs_}, {matrix_.data<double>(), inputs_, outputs_, outputs_}, y.data, y.stride,
       {&only, 1}, y.adds || bias != nullptr);
}

}  // namespace ortolan
