#include "ops/quantize/integer_product.h"

#include "kernels/operations.h"
#include "ops/common/tensors.h"
#include "ops/math/combine.h"

namespace ortolan {
namespace {

Shape WithMatrix(Shape shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

// Writes the offset of each matrix to `offsets`, which the result points to.
Int8Stack StackOf(const Tensor& stack, const QuantParams& params, std::span<int64_t> offsets) {
  for (int64_t matrix = 0; matrix < std::ssize(offsets); ++matrix) {
    offsets[matrix] = 0;
    for (int64_t axis = stack.rank() - 2, index = matrix; axis-- > 0; index /= stack.shape()[axis]) {
      offsets[matrix] += index % stack.shape()[axis] * stack.strides()[axis];
    }
  }
  const auto* data = reinterpret_cast<const uint8_t*>(stack.raw());
  return {{data, stack.dim(-2), stack.dim(-1), stack.stride(-2), stack.stride(-1)}, offsets.data(), params};
}

}  // namespace

void MultiplyIntegers(const Context& context, const Int8Matrices& a, const Int8Matrices& b, const Tensor& b_zeros,
                      Tensor c, const Int8Epilogue& epilogue) {
  if (c.size() == 0) return;
  const int64_t depth = a.stack.dim(-1), columns = c.dim(-1);
  context.Note("int8 GEMM", Operations(c.size(), depth));
  Tensor left = a.stack.stride(-1) == 1 ? a.stack : Dense(context, a.stack);
  Shape shape = c.shape();
  // If the whole batch shares the right-hand side, it is one tall matrix product.
  if (b.stack.SizeOfAxes(0, b.stack.rank() - 2) == 1) {
    shape = WithMatrix(Shape(shape.size(), 1), c.size() / columns, columns);
    left = Reshaped(context, left, {c.size() / columns, depth});
  }
  const int64_t rows = shape[shape.size() - 2], products = c.size() / (rows * columns);
  const Tensor zeros =
      b_zeros ? Dense(context, Converted(context, b_zeros, DataType::kInt32).BroadcastTo(WithMatrix(shape, 1, columns)))
              : Tensor();
  const Scratch<int64_t> offsets(context, products, 2);
  const auto stack = [&](const Tensor& matrices, const QuantParams& params, int side) {
    return StackOf(matrices.BroadcastTo(WithMatrix(shape, matrices.dim(-2), matrices.dim(-1))), params,
                   {offsets.data(side), static_cast<size_t>(products)});
  };
  MultiplyInt8(context, products, stack(left, a.params, 0), stack(b.stack, b.params, 1),
               zeros ? zeros.data<int32_t>() : nullptr, c.raw(), epilogue);
}

void MultiplyIntegers(const Context& context, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero, Tensor c) {
  if (c.size() == 0 || a.dim(-1) == 0) return Zero(context, c);
  const Int8Matrices right = {b, {.is_signed = IsSigned(b.type())}};
  const int32_t common_zero = a_zero.size() == 1 ? static_cast<int32_t>(ToInteger(a_zero)) : 0;
  MultiplyIntegers(context, {a, {1, common_zero, IsSigned(a.type())}}, right, b_zero, c, {});
  if (a_zero.size() == 1) return;
  // Each row then has its zero point times the sums of the columns too much.
  const Tensor ones = Dense(context, Tensor::Scalar<uint8_t>(1).BroadcastTo({1, a.dim(-1)}));
  const Tensor sums(DataType::kInt32, WithMatrix(b.shape(), 1, c.dim(-1)), context.memory());
  MultiplyIntegers(context, {ones, {}}, right, b_zero, sums, {});
  Tensor excess(DataType::kInt32, c.shape(), context.memory());
  CombineInto(context, ScalarOp::kMultiply, Converted(context, a_zero, DataType::kInt32), sums, excess);
  CombineInto(context, ScalarOp::kSubtract, c, excess, c);
}

}  // namespace ortolan
