#include "ops/quantize/integer_product.h"

#include <algorithm>

#include "kernels/gemm/int16_kernels.h"
#include "kernels/operations.h"
#include "ops/common/tensors.h"
#include "ops/math/combine.h"

namespace ortolan {
namespace {

// Packing a panel costs as much as multiplying a few rows by it, and is done again for each such block.
constexpr int64_t kRowBlock = 256;

Shape WithMatrix(Shape shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = rows;
  shape.back() = columns;
  return shape;
}

int64_t OffsetOfMatrix(const Tensor& stack, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = stack.rank() - 2; axis-- > 0; index /= stack.shape()[axis]) {
    offset += index % stack.shape()[axis] * stack.strides()[axis];
  }
  return offset;
}

}  // namespace

void MultiplyIntegers(const Context& context, const Tensor& a, const Tensor& a_zero, const Tensor& b,
                      const Tensor& b_zero, Tensor c) {
  const int64_t depth = a.dim(-1), columns = c.dim(-1);
  if (c.size() == 0 || depth == 0) return Zero(context, c);
  context.Note("integer GEMM", Operations(c.size(), depth));
  Tensor centred = Tensor(DataType::kInt16, {a.size() + 1}, context.memory()).Sliced(0, 0, a.size()).ViewAs(a.shape());
  CombineInto(context, ScalarOp::kSubtract, a, a_zero, centred);
  const Tensor zeros_by_column =
      Dense(context, Converted(context, b_zero, DataType::kInt32).BroadcastTo(WithMatrix(b.shape(), 1, columns)));

  // One right-hand side for the whole stack makes one tall product.
  const int64_t rows = b.size() == depth * columns ? c.size() / columns : c.dim(-2);
  const Tensor left = centred.BroadcastTo(WithMatrix(c.shape(), c.dim(-2), depth));
  const Tensor right = Dense(context, b).BroadcastTo(WithMatrix(c.shape(), depth, columns));
  const Tensor zeros = zeros_by_column.BroadcastTo(WithMatrix(c.shape(), 1, columns));

  const IntegerProductKernels& kernels = Kernels<IntegerProductKernels>();
  const int64_t width = kernels.panel_columns, panels = CeilDivide(columns, width),
                blocks = CeilDivide(rows, kRowBlock);
  const Scratch<uint32_t> scratch(context, CeilDivide(depth, 2) * width, context.threads());
  const double cycles = static_cast<double>(depth) * static_cast<double>(std::min(rows, kRowBlock) + 8);
  context.ParallelFor(c.size() / (rows * columns) * blocks * panels, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t matrix = item / (blocks * panels), row = item / panels % blocks * kRowBlock,
                    column = item % panels * width;
      kernels.multiply({.a = left.data<int16_t>() + OffsetOfMatrix(left, matrix) + row * depth,
                        .b = reinterpret_cast<const uint8_t*>(right.raw()) + OffsetOfMatrix(right, matrix) + column,
                        .b_is_signed = IsSigned(b.type()),
                        .zeros = zeros.data<int32_t>() + OffsetOfMatrix(zeros, matrix) + column,
                        .c = c.data<int32_t>() + (matrix * rows + row) * columns + column,
                        .rows = std::min(kRowBlock, rows - row),
                        .depth = depth,
                        .columns = std::min(width, columns - column),
                        .stride = columns},
                       scratch.data(chunk.thread));
    }
  });
}

}  // namespace ortolan
