#include "kernels/gemm/panels.h"

#include "base/integer.h"

namespace ortolan {

PanelLayout::PanelLayout(const MicroKernel& kernel, int64_t matrices, int64_t depth, int64_t columns, Padding padding)
    : matrices(matrices),
      depth(depth),
      columns(columns),
      stored_columns(padding == kPadded ? RoundUp(columns, kernel.vector_columns) : columns),
      panels(CeilDivide(columns, kernel.tile_columns)),
      width(PanelWidth(kernel, columns)),
      group_bytes(kernel.right_bytes) {}

int64_t PanelLayout::bytes() const {
  return CheckedMultiply(CheckedMultiply(CheckedMultiply(depth, stored_columns), matrices), group_bytes);
}

void ForEachBlock(const Context& context, const PanelLayout& layout, int64_t depth, int64_t most_rows,
                  FunctionRef<void(int64_t, int64_t, IndexRange)> body) {
  if (layout.panels == 0) return;
  const int64_t panels = layout.panels, blocks = CeilDivide(depth, most_rows);
  const auto cycles = static_cast<double>(std::min(depth, most_rows) * layout.width);
  context.ParallelFor(layout.matrices * blocks * panels, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t row = item / panels % blocks * most_rows;
      body(item / panels / blocks, item % panels, {row, std::min(depth, row + most_rows)});
    }
  });
}

}  // namespace ortolan
