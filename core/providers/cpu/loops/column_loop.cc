#include "providers/cpu/loops/column_loop.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/elementwise/copy_kernels.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// Enough to pay for starting a step, while a hundred columns still fit in the level 1 cache.
constexpr int64_t kRowsOfTile = 64;

// A matrix of floats with any strides.
struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;
};

void MoveColumns(const CopyKernels& kernels, const ColumnLoop::Move& move, int64_t rows, Matrix from, Matrix to) {
  constexpr int64_t kSize = sizeof(float);
  const CopyAxis down = {rows, from.row_stride * kSize, to.row_stride * kSize};
  const CopyAxis across = {move.count, from.column_stride * kSize, to.column_stride * kSize};
  kernels.copy(to.column_stride == 1 ? CopyPlane{kSize, down, across} : CopyPlane{kSize, across, down},
               reinterpret_cast<const std::byte*>(from.data + move.from * from.column_stride),
               reinterpret_cast<std::byte*>(const_cast<float*>(to.data) + move.to * to.column_stride));
}

}  // namespace

void ColumnLoop::Infer(Shapes& io) const {
  io.Out(0).type = DataType::kFloat32;
  Dim rows = io.Shape(0, 2)[0];
  for (size_t input = 1; input < io.InputCount(); ++input) {
    const Dim& own = io.Shape(input, 2)[0];
    Require(MayEqual(own, rows), "cannot join the columns of {} and {}", io.In(0), io.In(input));
    if (!rows.known()) rows = own;
  }
  io.Out(0).shape = Dims{rows, columns};
}

void ColumnLoop::Run(Call& call) const {
  const Context& context = call.context();
  std::vector<Tensor> converted;
  SmallVector<Matrix, 16> tables;
  for (size_t input = 0; input < call.InputCount(); ++input) {
    const Tensor& given = call.In(input);
    const bool floats = given.type() == DataType::kFloat32;
    const Tensor& x = floats ? given : converted.emplace_back(Converted(context, given, DataType::kFloat32));
    tables.push_back({x.data<float>(), x.strides()[0], x.strides()[1]});
  }
  Tensor y = call.Out(0);
  const int64_t all_rows = y.dim(0), height = std::min(all_rows, kRowsOfTile);
  const auto computed = static_cast<int64_t>(expression.results());
  const int64_t tile_size = RoundUp((loaded_columns + computed) * height, Expression::kBufferAlignment);
  const Scratch<float> floats(context, tile_size + static_cast<int64_t>(expression.buffers()) * kRowsOfTile,
                              context.threads());
  const Scratch<OperandBlock> all_values(context, static_cast<int64_t>(expression.values()), context.threads());
  const Scratch<ResultBlock> all_results(context, computed, context.threads());
  const ScalarKernels& kernels = Kernels<ScalarKernels>();
  const CopyKernels& copy = Kernels<CopyKernels>();

  const double cycles = (expression.cycles() + 0.5 * static_cast<double>(columns)) * static_cast<double>(height);
  context.ParallelFor(CeilDivide(all_rows, height), cycles, [&](Chunk chunk) {
    float* const tile = floats.data(chunk.thread);
    OperandBlock* const values = all_values.data(chunk.thread);
    ResultBlock* const results = all_results.data(chunk.thread);
    for (size_t i = 0; i < leaves.size(); ++i) {
      const Leaf& leaf = leaves[i];
      values[i] = leaf.column == Leaf::kConstant ? OperandBlock{&leaf.constant, 0, 0}
                                                 : OperandBlock{tile + leaf.column * height};
    }
    for (int64_t i = 0; i < computed; ++i) results[i] = {tile + (loaded_columns + i) * height};

    for (int64_t row = chunk.begin * height; row < chunk.end * height; row += height) {
      const int64_t rows = std::min(height, all_rows - row);
      const auto table = [&](const Move& move) {
        Matrix x = tables[move.input];
        x.data += row * x.row_stride;
        return x;
      };
      const Matrix transposed = {tile, 1, height}, output = {y.data<float>() + row * columns, columns, 1};
      for (const Move& move : loads) MoveColumns(copy, move, rows, table(move), transposed);
      expression.Evaluate(kernels, values, results, tile + tile_size, 1, rows);
      for (const Move& move : stores) MoveColumns(copy, move, rows, transposed, output);
      for (const Move& move : passes) MoveColumns(copy, move, rows, table(move), output);
    }
  });
}

}  // namespace ortolan
