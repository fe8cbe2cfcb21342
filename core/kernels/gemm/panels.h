#pragma once

#include <algorithm>
#include <cstdint>

#include "base/cpu/cpu.h"
#include "base/function_ref.h"
#include "base/threads/context.h"
#include "kernels/gemm/float_kernels.h"
#include "kernels/index_range.h"

namespace ortolan {

inline constexpr int64_t kFloatBytes = sizeof(float);

// How the columns of a right-hand side divide into panels: as few as can be, and as even.
class PanelLayout {
 public:
  PanelLayout(int64_t columns, Isa isa);

  Isa isa() const { return isa_; }
  const PanelKernels& kernels() const { return *kernels_; }
  int64_t columns() const { return columns_; }
  int64_t panels() const { return panels_; }
  int64_t width() const { return width_; }  // Of every panel but the last, which may be narrower. Whole vectors.

  IndexRange Columns(int64_t panel) const { return {panel * width_, std::min(columns_, (panel + 1) * width_)}; }

  // The cost of multiplying one element of a left-hand side by a row of a panel.
  double cycles_per_step() const { return 0.5 * static_cast<double>(width_) / kernels_->lanes; }

 private:
  Isa isa_;
  const PanelKernels* kernels_;
  int64_t columns_, panels_ = 1, width_;
};

// Right-hand sides of one size, as [matrix, panel, row, column] with no padding but a vector at the very end.
class Panels {
 public:
  // Leaves the matrices uninitialised.
  Panels(int64_t matrices, int64_t depth, int64_t columns, Isa isa, Storage storage = Storage::kFloat32,
         const Context& context = {});

  const PanelLayout& layout() const { return layout_; }
  int64_t matrices() const { return matrices_; }
  Storage storage() const { return storage_; }
  bool paired() const { return storage_ == Storage::kBfloat16Pairs; }
  bool widened() const { return element_bytes_ < kFloatBytes; }
  int64_t bytes() const { return matrices_ * depth_ * layout_.columns() * element_bytes_; }

  // Of the matrices, and of their panels, where a row of pairs counts once.
  int64_t matrix_depth() const { return matrix_depth_; }
  int64_t depth() const { return depth_; }

  template <class Element = float>
  Element* Row(int64_t matrix, int64_t panel, int64_t row) const {
    const IndexRange columns = layout_.Columns(panel);
    const int64_t index = (matrix * layout_.columns() + columns.begin) * depth_ + row * columns.size();
    return reinterpret_cast<Element*>(bytes_.data() + index * element_bytes_);
  }

  Panel From(int64_t matrix, int64_t panel, int64_t row) const {
    if (storage_ == Storage::kColumns) return {Row(matrix, 0, 0) + row, depth_, storage_};
    return {Row<void>(matrix, panel, row), layout_.Columns(panel).size(), storage_};
  }

  Upcoming Rows(int64_t matrix, int64_t panel, IndexRange rows) const {
    return {Row<void>(matrix, panel, rows.begin), rows.size() * layout_.Columns(panel).size() * element_bytes_};
  }

  // Sets a matrix's `rows`, of which the first is even, in one panel. Those of `floats` are dense.
  void Write(int64_t matrix, int64_t panel, IndexRange rows, const float* floats);

  // The reverse, for panels that are widened. It may write a vector too many.
  void Widen(int64_t matrix, int64_t panel, IndexRange rows, float* floats) const;

 private:
  PanelLayout layout_;
  Storage storage_;
  int64_t element_bytes_, matrices_, matrix_depth_, depth_;
  Scratch<std::byte> bytes_;
};

// Covers `matrices` matrices of `depth` rows with blocks of one panel and at most `most_rows`, in parallel.
void ForEachBlock(const Context& context, const PanelLayout& layout, int64_t matrices, int64_t depth, int64_t most_rows,
                  FunctionRef<void(int64_t matrix, int64_t panel, IndexRange rows)> body);

inline MatrixView Block(const MatrixView& matrix, IndexRange rows, IndexRange columns) {
  return {matrix.data + rows.begin * matrix.row_stride + columns.begin * matrix.column_stride, rows.size(),
          columns.size(), matrix.row_stride, matrix.column_stride};
}

}  // namespace ortolan
