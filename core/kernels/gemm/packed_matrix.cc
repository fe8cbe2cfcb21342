#include "kernels/gemm/packed_matrix.h"

#include <atomic>
#include <cstring>

#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/panels.h"

namespace ortolan {
namespace {

constexpr int64_t kRows = 64;

}  // namespace

bool Holds(const Context& context, const PackedMatrix& packed, const MatrixView& matrix) {
  const Panels& panels = packed.panels();
  const PanelLayout& layout = panels.layout();
  if (packed.rows() != matrix.rows || packed.columns() != matrix.columns) return false;
  if (!panels.widened() && panels.storage() != Storage::kFloat32) return false;
  std::atomic<bool> same = true;
  ForEachBlock(context, layout, 1, matrix.rows, kRows, [&](int64_t /*matrix*/, int64_t panel, IndexRange rows) {
    if (!same.load(std::memory_order_relaxed)) return;
    const MatrixView block = Block(matrix, rows, layout.Columns(panel));
    alignas(kAlignment) float wanted[kRows * PanelKernels::kMostColumns],
        wide[(kRows + 1) * PanelKernels::kMostColumns];
    layout.kernels().pack(block, wanted, block.columns);
    if (panels.widened()) panels.Widen(0, panel, rows, wide);
    const void* held = panels.widened() ? wide : panels.Row(0, panel, rows.begin);
    if (std::memcmp(held, wanted, block.rows * block.columns * kFloatBytes) != 0)
      same.store(false, std::memory_order_relaxed);
  });
  return same;
}

void ReadColumn(const PackedMatrix& packed, int64_t column, float* to) {
  const Panels& panels = packed.panels();
  const PanelLayout& layout = panels.layout();
  const int64_t panel = column / layout.width(), place = column % layout.width();
  const int64_t depth = panels.depth(), stride = layout.Columns(panel).size();
  if (!panels.widened()) {
    return layout.kernels().pack({panels.Row(0, panel, 0) + place, 1, depth, 0, stride}, to, depth);
  }
  const auto& kernels = Kernels<HalfKernels>(layout.isa());
  const auto widen = panels.storage() == Storage::kFloat16 ? kernels.widen_float16 : kernels.widen_bfloat16;
  uint16_t halves[kRows] = {};
  float floats[kRows];
  for (int64_t first = 0; first < depth; first += kRows) {
    const int64_t count = std::min(kRows, depth - first);
    const uint16_t* from = panels.Row<uint16_t>(0, panel, first) + place;
    for (int64_t row = 0; row < count; ++row) halves[row] = from[row * stride];
    widen(halves, count, floats);
    std::copy_n(floats, count, to + first);
  }
}

}  // namespace ortolan
