#include "kernels/gemm/double_gemm.h"

#include <algorithm>

#include "base/integer.h"
#include "kernels/gemm/double_kernels.h"
#include "kernels/index_range.h"
#include "kernels/operations.h"

namespace ortolan {
namespace {

// A task is a block of results, which takes 192 KiB and stays in the level-2 cache. For each step along the depth it
// goes through its panels of `b`, each of which takes 16 KiB and stays in the level-1 cache while all rows pass.
constexpr int64_t kMostRows = 16 * DoubleKernels::kTileRows, kMostColumns = 256, kStep = 64;

DoubleMatrixView Block(const DoubleMatrixView& matrix, int64_t offset, IndexRange rows, IndexRange columns) {
  return {matrix.data + offset + rows.begin * matrix.row_stride + columns.begin * matrix.column_stride, rows.size(),
          columns.size(), matrix.row_stride, matrix.column_stride};
}

// Copies a matrix whose rows are not dense. Its columns mostly are.
DoubleMatrixView Gather(const DoubleMatrixView& matrix, double* to, int64_t stride) {
  for (int64_t column = 0; column < matrix.columns; ++column) {
    const double* from = matrix.data + column * matrix.column_stride;
    for (int64_t row = 0; row < matrix.rows; ++row) to[row * stride + column] = from[row * matrix.row_stride];
  }
  return {to, matrix.rows, matrix.columns, stride};
}

// Gives a panel rows of whole vectors, and packs it unless it is used too few times to repay that.
DoubleMatrixView AsPanel(const DoubleKernels& kernels, const DoubleMatrixView& b, int64_t uses, double* scratch) {
  const bool ragged = b.columns % kernels.lanes != 0;
  if (b.column_stride != 1) {
    if (ragged) std::fill_n(scratch, b.rows * kernels.panel_columns, 0.0);
    return Gather(b, scratch, kernels.panel_columns);
  }
  if (!ragged && uses <= DoubleKernels::kTileRows) return b;
  kernels.pack(b.data, b.row_stride, b.rows, b.columns, scratch);
  return {scratch, b.rows, b.columns, kernels.panel_columns};
}

}  // namespace

void Gemm(const Context& context, const DoubleMatrixView& a, const DoubleMatrixView& b, double* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, bool adds, Isa isa) {
  if (batch.empty() || a.rows == 0 || b.columns == 0) return;
  const double operations = Operations(batch.size(), a.rows, a.columns, b.columns);
  context.Note("float64 GEMM", operations);
  const auto& kernels = Kernels<DoubleKernels>(isa);
  const int64_t down = CeilDivide(a.rows, kMostRows);
  const int64_t height = RoundUp(CeilDivide(a.rows, down), DoubleKernels::kTileRows);
  const int64_t wanted_across = CeilDivide(context.threads(), std::ssize(batch) * down);
  const int64_t width = std::min(kMostColumns, RoundUp(CeilDivide(b.columns, wanted_across), kernels.panel_columns));
  const int64_t across = CeilDivide(b.columns, width), tasks = std::ssize(batch) * down * across;
  const Scratch<double> scratch(context, (DoubleKernels::kMostColumns + height) * kStep, context.threads());

  // With few rows, reading `b` is what takes the time.
  const double cycles = 50 + static_cast<double>(height * width) * static_cast<double>(a.columns) / (2 * kernels.lanes);
  context.ParallelFor(tasks, cycles, [&](Chunk chunk) {
    double *b_copy = scratch.data(chunk.thread), *a_copy = b_copy + DoubleKernels::kMostColumns * kStep;
    for (int64_t task = chunk.begin; task < chunk.end; ++task) {
      const BatchOffsets& offsets = batch[task / across / down];
      const int64_t top = task / across % down * height, left = task % across * width;
      const IndexRange rows = {top, std::min(a.rows, top + height)};
      const int64_t right = std::min(b.columns, left + width);
      for (int64_t first = 0; first == 0 || first < a.columns; first += kStep) {
        if (first > 0) context.CheckStop();
        const IndexRange depth = {first, std::min(a.columns, first + kStep)};
        DoubleMatrixView factors = Block(a, offsets.a, rows, depth);
        if (a.column_stride != 1) factors = Gather(factors, a_copy, kStep);
        for (int64_t column = left; column < right; column += kernels.panel_columns) {
          const IndexRange columns = {column, std::min(right, column + kernels.panel_columns)};
          const DoubleMatrixView panel = AsPanel(kernels, Block(b, offsets.b, depth, columns), rows.size(), b_copy);
          kernels.multiply({rows.size(), columns.size(), depth.size(), factors.data, factors.row_stride, panel.data,
                            panel.row_stride, c + offsets.c + top * c_stride + column, c_stride, adds || first > 0});
        }
      }
    }
  });
}

}  // namespace ortolan
