#pragma once

// The driver's operands for matrices that arrive at run time.

#include <optional>
#include <span>

#include "kernels/gemm/driver.h"
#include "kernels/gemm/float_kernels.h"

namespace ortolan {

// A stride for rows of floats in scratch memory: an odd number of cache lines, which spreads rows over the cache's
// sets.
inline int64_t ScratchStride(int64_t columns) { return RoundUp(columns, kMostLanes) | kMostLanes; }

// A left-hand side that is read in place if its rows are dense, and is otherwise copied one block at a time.
// Without a batch, all products read the same matrix.
template <class T>
class StridedLeft final : public LeftOperand {
 public:
  StridedLeft(const BasicMatrixView<T>& matrix, std::span<const BatchOffsets> batch, MatrixCopier<T> copy)
      : matrix_(matrix), batch_(batch), copy_(copy) {}

  int64_t ScratchBytes(int64_t rows, int64_t depth) const override {
    return HasDenseRows(matrix_) ? 0 : rows * ScratchStride(depth) * kBytes;
  }

  LeftBlock Fetch(int64_t product, IndexRange rows, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    BasicMatrixView<T> block = Block(matrix_, rows, depth);
    if (!batch_.empty()) block.data += batch_[product].a;
    if (HasDenseRows(matrix_)) return {block.data, rows.size() > 1 ? block.row_stride * kBytes : 0};
    copy_(block, reinterpret_cast<T*>(scratch), ScratchStride(depth.size()));
    return {scratch, ScratchStride(depth.size()) * kBytes};
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);

  const BasicMatrixView<T>& matrix_;
  std::span<const BatchOffsets> batch_;
  MatrixCopier<T> copy_;
};

// A left-hand side of floats for a kernel that has a `pack_left`.
class PackedLeft final : public LeftOperand {
 public:
  // `columns` are those of the right-hand side. The more there are, the more tasks read each row, so the whole matrix
  // is normally packed here, once. A tall one is packed by each task instead, since a whole copy would leave the cache.
  PackedLeft(const Context& context, const MatrixView& matrix, const MicroKernel& kernel, const void* parameters,
             Isa isa, int64_t columns);

  // The packed rows, with no gaps, if `columns` was at least the number of rows.
  const std::byte* data() const { return whole_->data(); }

  int64_t ScratchBytes(int64_t rows, int64_t depth) const override;
  LeftBlock Fetch(int64_t product, IndexRange rows, IndexRange depth, std::byte* scratch) const override;

 private:
  MatrixView matrix_;
  const MicroKernel& kernel_;
  const void* parameters_;
  int64_t row_bytes_;
  std::optional<Scratch<std::byte>> whole_;
};

// Whether a matrix takes at most half of the level-1 cache. A view may have more elements than an integer can count.
template <class T>
bool FitsLevel1(const BasicMatrixView<T>& matrix) {
  const double bytes = static_cast<double>(matrix.rows) * static_cast<double>(matrix.columns) * sizeof(T);
  return 2 * bytes <= static_cast<double>(CoreCaches().level1);
}

// A right-hand side that is packed one block at a time, unless reading it in place is faster.
template <class T>
class StridedRight final : public RightOperand {
 public:
  // `rows` are those of the left-hand side. `transposed` is for blocks with dense columns, and may be null.
  StridedRight(const BasicMatrixView<T>& matrix, std::span<const BatchOffsets> batch, int64_t rows,
               const MicroKernel& kernel, MatrixCopier<T> copy, BlockKernel transposed = nullptr)
      : RightOperand({{kernel, std::ssize(batch), matrix.rows, matrix.columns}}),
        matrix_(matrix),
        batch_(batch),
        copy_(copy),
        vector_columns_(kernel.vector_columns),
        compact_(matrix.row_stride == matrix.columns && (panels().layout.panels == 1 || FitsLevel1(matrix))),
        // Packing reads and writes a block once, so it does not pay for a block that only two tiles read.
        in_place_(matrix.column_stride == 1 &&
                  (compact_ || rows <= 2 * kernel.tile_rows || IsShallowAndWide(matrix.rows, matrix.columns))),
        transposed_(!in_place_ && matrix.row_stride == 1 ? transposed : nullptr) {}

  bool Streams() const override { return in_place_ && !compact_; }

  int64_t ScratchBytes(int64_t depth) const override {
    const PanelLayout& layout = panels().layout;
    const bool copies = transposed_ == nullptr && !IsInPlace(layout.Columns(layout.panels - 1));
    return copies ? (depth + 1) * layout.width * layout.group_bytes : 0;
  }

  RightBlock Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    const IndexRange columns = panels().layout.Columns(panel);
    BasicMatrixView<T> block = Block(matrix_, depth, columns);
    block.data += batch_[product].b;
    if (transposed_ != nullptr) return {block.data, block.column_stride, transposed_};
    if (IsInPlace(columns)) return {block.data, block.row_stride};
    auto* copy = reinterpret_cast<T*>(scratch);
    copy_(block, copy, block.columns);
    std::fill_n(copy + block.rows * block.columns, vector_columns_, T{});
    return {copy, block.columns};
  }

 private:
  // Kernels read whole vectors, so a panel that ends in a partial one is always copied.
  bool IsInPlace(IndexRange columns) const { return in_place_ && (columns.size() & (vector_columns_ - 1)) == 0; }

  const BasicMatrixView<T>& matrix_;
  std::span<const BatchOffsets> batch_;
  MatrixCopier<T> copy_;
  int vector_columns_;
  bool compact_;  // Whether it is as good as packed already.
  bool in_place_;
  BlockKernel transposed_;
};

// A right-hand side of floats for dot products, whose columns are copied unless they are dense.
class ThinRight final : public RightOperand {
 public:
  ThinRight(const MatrixView& matrix, std::span<const BatchOffsets> batch, Isa isa);

  int64_t ScratchBytes(int64_t depth) const override;
  RightBlock Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const override;

 private:
  const MatrixView& matrix_;
  std::span<const BatchOffsets> batch_;
  MatrixCopier<float> copy_;
};

// c = epilogue(a b) for packed weights of any format that takes floats and gives floats. `groups` is empty unless `b`
// is a stack of matrices, each of which then has a bias of its own.
struct PackedGemmProblem {
  const MicroKernel& kernel;
  const void* parameters;
  Isa isa;
  const MatrixView& a;
  const RightOperand& b;
  float* c;
  int64_t c_stride;
  const Epilogue& epilogue;
  const Panels& next;
  std::span<const RowGroup> groups;
};

void Multiply(const Context& context, const PackedGemmProblem& product);

}  // namespace ortolan
