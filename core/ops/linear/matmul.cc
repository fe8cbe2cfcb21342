#include "ops/linear/matmul.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "kernels/operations.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

Tensor AsStack(const Tensor& matrices, const Tensor& c) {
  Shape shape = c.shape();
  std::copy_n(matrices.shape().end() - 2, 2, shape.end() - 2);
  return matrices.BroadcastTo(shape);
}

BatchOffsets OffsetsOf(int64_t index, const Tensor& a, const Tensor& b, const Tensor& c) {
  BatchOffsets offsets;
  for (int64_t axis = c.rank() - 2; axis-- > 0; index /= c.shape()[axis]) {
    const int64_t position = index % c.shape()[axis];
    offsets.a += position * a.strides()[axis];
    offsets.b += position * b.strides()[axis];
    offsets.c += position * c.strides()[axis];
  }
  return offsets;
}

DoubleMatrixView FirstDoubleMatrix(const Tensor& stack) {
  return {stack.data<double>(), stack.dim(-2), stack.dim(-1), stack.stride(-2), stack.stride(-1)};
}

void MultiplyFloats(const Context& context, const Tensor& a, const Tensor& b, Tensor& c) {
  // Batches are multiplied in rounds, so that the list of offsets stays small.
  constexpr int64_t kRound = 1 << 16;
  const int64_t count = c.SizeOfAxes(0, c.rank() - 2);
  SmallVector<BatchOffsets, 16> batch;
  for (int64_t first = 0; first < count; first += kRound) {
    batch.clear();
    for (int64_t i = first; i < std::min(count, first + kRound); ++i) batch.push_back(OffsetsOf(i, a, b, c));
    if (c.type() == DataType::kFloat32) {
      Gemm(context, FirstMatrix(a), FirstMatrix(b), c.data<float>(), c.dim(-1), batch);
    } else {
      Gemm(context, FirstDoubleMatrix(a), FirstDoubleMatrix(b), c.data<double>(), c.dim(-1), batch);
    }
    context.CheckStop();
  }
}

// The rows of `b` are dense.
template <class T>
void MultiplyIntegers(const Context& context, const Tensor& a, const Tensor& b, Tensor& c) {
  using Number = std::make_unsigned_t<T>;
  const int64_t rows = c.dim(-2), columns = c.dim(-1), depth = a.dim(-1);
  const int64_t a_row_stride = a.stride(-2), a_stride = a.stride(-1), b_stride = b.stride(-2);
  context.ParallelFor(c.size() / columns, 1.0 * depth * columns, [&](Chunk chunk) {
    for (int64_t index = chunk.begin; index < chunk.end; ++index) {
      const BatchOffsets offsets = OffsetsOf(index / rows, a, b, c);
      const T* left = a.data<T>() + offsets.a + index % rows * a_row_stride;
      const T* right = b.data<T>() + offsets.b;
      auto* __restrict sums = reinterpret_cast<Number*>(c.data<T>() + index * columns);
      std::fill_n(sums, columns, 0);
      for (int64_t k = 0; k < depth; ++k, right += b_stride) {
        const Number factor = left[k * a_stride];
        for (int64_t j = 0; j < columns; ++j) sums[j] += factor * static_cast<Number>(right[j]);
      }
    }
  });
}

}  // namespace

MatrixView FirstMatrix(const Tensor& stack) {
  return {stack.data<float>(), stack.dim(-2), stack.dim(-1), stack.stride(-2), stack.stride(-1)};
}

Tensor AsRows(const Context& context, const Tensor& tensor) {
  return Reshaped(context, tensor, {tensor.SizeOfAxes(0, tensor.rank() - 1), tensor.dim(-1)});
}

Dims MatMulShape(const Dims& a, const Dims& b) {
  Require(!a.empty() && !b.empty(), "cannot multiply the shapes {} and {}: one is a scalar", a, b);
  Require(MayEqual(a.back(), b[b.size() == 1 ? 0 : b.size() - 2]),
          "cannot multiply the shapes {} and {}: their inner sizes differ", a, b);
  const auto stack = [](const Dims& dims) { return Dims(dims.begin(), dims.end() - std::min<size_t>(dims.size(), 2)); };
  Dims shape = Broadcast(stack(a), stack(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

void MultiplyMatrices(const Context& context, const Tensor& a, const Tensor& b, Tensor c) {
  Require(a.dim(-1) == b.dim(-2) && a.dim(-2) == c.dim(-2) && b.dim(-1) == c.dim(-1),
          "cannot multiply {} by {} to get {}", a, b, c);
  if (c.size() == 0) return;
  if (a.dim(-1) == 0) return Zero(context, c);
  // If the whole batch shares the right-hand side, it is one tall matrix product.
  if (c.rank() > 2 && b.SizeOfAxes(0, b.rank() - 2) == 1 && a.size() / a.dim(-1) == c.size() / c.dim(-1)) {
    const int64_t rows = c.size() / c.dim(-1);
    if (const Tensor tall = a.ViewAs({rows, a.dim(-1)})) {
      return MultiplyMatrices(context, tall, b.ViewAs({b.dim(-2), b.dim(-1)}), c.ViewAs({rows, c.dim(-1)}));
    }
  }
  if (IsFloat(c.type())) return MultiplyFloats(context, AsStack(a, c), AsStack(b, c), c);
  context.Note("plain loops", Operations(c.size(), a.dim(-1)));
  Dispatch<int32_t, int64_t, uint64_t>(
      c.type(), [&]<class T> { MultiplyIntegers<T>(context, AsStack(a, c), AsStack(Dense(context, b), c), c); });
}

}  // namespace ortolan
