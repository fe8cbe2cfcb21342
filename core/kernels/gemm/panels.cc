#include "kernels/gemm/panels.h"

#include <cstring>

#include "base/integer.h"
#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/half_kernels.h"

namespace ortolan {
namespace {

constexpr int64_t kPaddingBytes = PanelKernels::kMostLanes * kFloatBytes;

}  // namespace

PanelLayout::PanelLayout(int64_t columns, Isa isa)
    : isa_(isa), kernels_(&Kernels<PanelKernels>(isa)), columns_(columns), width_(columns) {
  if (columns > kernels_->widest_panel) {
    panels_ = CeilDivide(columns, kernels_->widest_panel);
    width_ = CeilDivide(columns, panels_);
  }
  width_ = (width_ + kernels_->lanes - 1) & -kernels_->lanes;
}

Panels::Panels(int64_t matrices, int64_t depth, int64_t columns, Isa isa, Storage storage, const Context& context)
    : layout_(columns, isa),
      storage_(storage),
      element_bytes_(storage == Storage::kFloat16 || storage == Storage::kBfloat16 ? 2 : kFloatBytes),
      matrices_(matrices),
      matrix_depth_(depth),
      depth_(paired() ? CeilDivide(depth, 2) : depth),
      bytes_(context,
             CheckedAdd(CheckedMultiply(CheckedMultiply(CheckedMultiply(depth_, columns), matrices), element_bytes_),
                        kPaddingBytes)) {
  std::memset(Row<void>(matrices, 0, 0), 0, kPaddingBytes);
}

void Panels::Write(int64_t matrix, int64_t panel, IndexRange rows, const float* floats) {
  const int64_t width = layout_.Columns(panel).size(), count = rows.size() * width;
  const auto& kernels = Kernels<HalfKernels>(layout_.isa());
  switch (storage_) {
    case Storage::kFloat32: std::copy_n(floats, count, Row(matrix, panel, rows.begin)); break;
    case Storage::kFloat16:
      ConvertRun(DataType::kFloat32, floats, DataType::kFloat16, Row<void>(matrix, panel, rows.begin), count, {},
                 layout_.isa());
      break;
    case Storage::kBfloat16: kernels.round_to_bfloat16(floats, count, Row<uint16_t>(matrix, panel, rows.begin)); break;
    case Storage::kColumns:
      layout_.kernels().pack({floats, width, rows.size(), 1, width}, Row(matrix, 0, 0) + rows.begin, depth_);
      break;
    case Storage::kBfloat16Pairs:
      static constexpr float kZeros[PanelKernels::kMostColumns] = {};
      for (int64_t row = rows.begin; row < rows.end; row += 2) {
        const float* even = floats + (row - rows.begin) * width;
        kernels.pair_rows(even, row + 1 < rows.end ? even + width : kZeros, width,
                          Row<uint32_t>(matrix, panel, row / 2));
      }
  }
}

void Panels::Widen(int64_t matrix, int64_t panel, IndexRange rows, float* floats) const {
  const auto& kernels = Kernels<HalfKernels>(layout_.isa());
  const int64_t count = rows.size() * layout_.Columns(panel).size();
  std::fill_n(floats + count, layout_.kernels().lanes, 0.0F);
  const auto widen = storage_ == Storage::kFloat16 ? kernels.widen_float16 : kernels.widen_bfloat16;
  widen(Row<uint16_t>(matrix, panel, rows.begin), count, floats);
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
