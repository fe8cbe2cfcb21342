#pragma once

// The layout of packed right-hand sides, whatever their weight format.
//
// The columns are cut into panels, as few as the micro-kernel's tile allows and as even as whole vectors allow. Each
// panel is stored row after row, so that a kernel reads it as one stream. A row holds one group (micro_kernel.h) for
// each column. For 100 columns of depth 3, with a tile of 64 columns and vectors of 16:
//
//              panel 0: columns 0-63        panel 1: columns 64-99
//            +-------------------------+  +-------------------+
//    row 0   |   0   1   2  ...     63 |  | 192 193  ...  227 |      The numbers give the order in memory.
//    row 1   |  64  65  66  ...    127 |  | 228 229  ...  263 |      A padded layout fills the rows of the last panel
//    row 2   | 128 129 130  ...    191 |  | 264 265  ...  299 |      up to whole vectors, here 48 columns, with zeros.
//            +-------------------------+  +-------------------+
//
// Several matrices of one size, such as the groups of a convolution, follow one another.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "base/threads/context.h"
#include "kernels/gemm/micro_kernel.h"
#include "ortolan/function_ref.h"

namespace ortolan {

inline constexpr int64_t kFloatBytes = sizeof(float);

// The width of every panel but the last, which may be narrower.
inline int64_t PanelWidth(const MicroKernel& kernel, int64_t columns) {
  if (columns > kernel.tile_columns) columns = CeilDivide(columns, CeilDivide(columns, kernel.tile_columns));
  return (columns + kernel.vector_columns - 1) & -kernel.vector_columns;
}

struct PanelLayout {
  enum Padding : uint8_t { kUnpadded, kPadded };

  PanelLayout() = default;
  PanelLayout(const MicroKernel& kernel, int64_t matrices, int64_t depth, int64_t columns, Padding padding = kUnpadded);

  int64_t bytes() const;

  IndexRange Columns(int64_t panel) const { return {panel * width, std::min(columns, (panel + 1) * width)}; }
  // The groups in a row of a panel, with any padding.
  int64_t Stride(int64_t panel) const { return std::min(width, stored_columns - panel * width); }

  // Where a row of a panel starts, if the first matrix is at `data`.
  template <class T, class Byte>
  T* Row(Byte* data, int64_t matrix, int64_t panel, int64_t row) const {
    return reinterpret_cast<T*>(data + ((matrix * stored_columns + panel * width) * depth + row * Stride(panel)) *
                                           group_bytes);
  }

  int64_t matrices = 0;
  int64_t depth = 0;  // In groups.
  int64_t columns = 0, stored_columns = 0;
  int64_t panels = 0, width = 0;
  int64_t group_bytes = 0;
};

// A layout and the memory that has it. Without `data`, the right-hand side is absent or not packed.
struct Panels {
  PanelLayout layout;
  const std::byte* data = nullptr;

  ByteRange Rows(int64_t matrix, int64_t panel, IndexRange rows) const {
    if (data == nullptr) return {};
    return {layout.Row<const void>(data, matrix, panel, rows.begin),
            rows.size() * layout.Stride(panel) * layout.group_bytes};
  }
};

// Covers the matrices of a layout, as if they had `depth` rows, with blocks of one panel and at most `most_rows` rows.
// Runs in parallel.
void ForEachBlock(const Context& context, const PanelLayout& layout, int64_t depth, int64_t most_rows,
                  FunctionRef<void(int64_t matrix, int64_t panel, IndexRange rows)> body);

}  // namespace ortolan
