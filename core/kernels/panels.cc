#include "kernels/panels.h"

#include "base/integer.h"

namespace ortolan {

PanelLayout::PanelLayout(int64_t columns, Isa isa)
    : isa_(isa), kernels_(&Kernels<PanelKernels>(isa)), columns_(columns), width_(columns) {
  if (columns > kernels_->widest_panel) {
    panels_ = CeilDivide(columns, kernels_->widest_panel);
    width_ = CeilDivide(columns, panels_);
  }
  width_ = (width_ + kernels_->lanes - 1) & -kernels_->lanes;
}

Panels::Panels(int64_t matrices, int64_t depth, int64_t columns, Isa isa, const Context& context)
    : layout_(columns, isa),
      matrices_(matrices),
      depth_(depth),
      floats_(context,
              CheckedAdd(CheckedMultiply(CheckedMultiply(depth, columns), matrices), PanelKernels::kMostLanes)) {
  std::fill_n(Row(matrices, 0, 0), PanelKernels::kMostLanes, 0.0F);
}

void ForEachBlock(const Context& context, const PanelLayout& layout, int64_t matrices, int64_t depth, int64_t most_rows,
                  FunctionRef<void(int64_t, int64_t, IndexRange)> body) {
  if (layout.columns() == 0) return;
  const int64_t panels = layout.panels(), blocks = CeilDivide(depth, most_rows);
  const auto cycles = static_cast<double>(std::min(depth, most_rows) * layout.width());
  context.ParallelFor(matrices * blocks * panels, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t row = item / panels % blocks * most_rows;
      body(item / panels / blocks, item % panels, {row, std::min(depth, row + most_rows)});
    }
  });
}

}  // namespace ortolan
