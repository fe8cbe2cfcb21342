#include "ops/quantize/integer_product.h"

#include <algorithm>

#include "kernels/gemm/driver.h"
#include "kernels/gemm/int16_kernels.h"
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

int64_t OffsetOfMatrix(const Tensor& stack, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = stack.rank() - 2; axis-- > 0; index /= stack.shape()[axis]) {
    offset += index % stack.shape()[axis] * stack.strides()[axis];
  }
  return offset;
}

// A stack of dense int16 matrices. With an odd depth, the last pair of a row ends in the next row, and meets zeros.
class Int16Left final : public LeftOperand {
 public:
  explicit Int16Left(Tensor stack) : stack_(std::move(stack)) {}

  int64_t ScratchBytes(int64_t /*rows*/, int64_t /*depth*/) const override { return 0; }

  LeftBlock Fetch(int64_t product, IndexRange rows, IndexRange pairs, std::byte* /*scratch*/) const override {
    const int64_t depth = stack_.dim(-1);
    return {stack_.data<int16_t>() + OffsetOfMatrix(stack_, product) + rows.begin * depth + 2 * pairs.begin,
            depth * int64_t{sizeof(int16_t)}};
  }

 private:
  const Tensor stack_;
};

// A stack of dense 8-bit matrices, each with a row of zero points. It is packed one block at a time.
class Int16Right final : public RightOperand {
 public:
  Int16Right(Tensor stack, Tensor zeros, int64_t products, const Int16Kernels& kernels)
      : RightOperand({{kernels.int16, products, CeilDivide(stack.dim(-2), 2), stack.dim(-1)}}),
        stack_(std::move(stack)),
        zeros_(std::move(zeros)),
        kernels_(kernels) {}

  int64_t ScratchBytes(int64_t pairs) const override {
    return pairs * kernels_.int16.tile_columns * kernels_.int16.right_bytes;
  }

  RightBlock Fetch(int64_t product, int64_t panel, IndexRange pairs, std::byte* scratch) const override {
    const IndexRange columns = panels().layout.Columns(panel);
    const BasicMatrixView<uint8_t> matrix = {
        reinterpret_cast<const uint8_t*>(stack_.raw()) + OffsetOfMatrix(stack_, product), stack_.dim(-2),
        stack_.dim(-1), stack_.dim(-1)};
    kernels_.pack_right(ortolan::Block(matrix, {2 * pairs.begin, std::min(2 * pairs.end, matrix.rows)}, columns),
                        IsSigned(stack_.type()),
                        zeros_.data<int32_t>() + OffsetOfMatrix(zeros_, product) + columns.begin,
                        reinterpret_cast<uint32_t*>(scratch));
    return {scratch, kernels_.int16.tile_columns};
  }

 private:
  const Tensor stack_, zeros_;
  const Int16Kernels& kernels_;
};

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

  // If the whole batch shares the right-hand side, it is one tall matrix product.
  const int64_t rows = b.size() == depth * columns ? c.size() / columns : c.dim(-2);
  const auto& kernels = Kernels<Int16Kernels>();
  const Int16Left left(centred.BroadcastTo(WithMatrix(c.shape(), c.dim(-2), depth)));
  const Int16Right right(Dense(context, b).BroadcastTo(WithMatrix(c.shape(), depth, columns)),
                         zeros_by_column.BroadcastTo(WithMatrix(c.shape(), 1, columns)), c.size() / (rows * columns),
                         kernels);
  const auto offsets = [&](int64_t product) { return ResultOffsets{product * rows * columns}; };
  Multiply(context, GemmProblem{kernels.int16, ActiveIsa(), rows, left, right, c.data<int32_t>(), columns, offsets});
}

}  // namespace ortolan
