#include "kernels/gemm/packed_matrix.h"

#include <atomic>
#include <cstring>

#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/amx_kernels.h"
#include "kernels/gemm/float_kernels.h"

namespace ortolan {
namespace {

constexpr int64_t kPaddingBytes = kMostLanes * kFloatBytes;
// The rows of a panel that are converted at a time: 32 KiB of floats, in the level-1 cache.
constexpr int64_t kPackingRows = 128;

// What differs between the values of Storage, in their order.
struct StorageFormat {
  const char* name;
  MicroKernel FloatKernels::* kernel;       // Null for the kernel of ThinKernels.
  HalfKernels::Widen HalfKernels::* widen;  // Null for float32.
  // Writes dense rows of floats into a panel. `to` is where the first of them belongs.
  void (*write)(const MatrixLayout& layout, const MatrixView& rows, std::byte* to);
};

constexpr StorageFormat kStorageFormats[] = {
    {"packed GEMM", &FloatKernels::float32, nullptr,
     [](const MatrixLayout& /*layout*/, const MatrixView& rows, std::byte* to) {
       std::memcpy(to, rows.data, rows.rows * rows.columns * kFloatBytes);
     }},
    {"packed GEMM, float16 weights", &FloatKernels::float16, &HalfKernels::widen_float16,
     [](const MatrixLayout& layout, const MatrixView& rows, std::byte* to) {
       ConvertRun(DataType::kFloat32, rows.data, DataType::kFloat16, to, rows.rows * rows.columns, {}, layout.isa);
     }},
    {"packed GEMM, bfloat16 weights", &FloatKernels::bfloat16, &HalfKernels::widen_bfloat16,
     [](const MatrixLayout& layout, const MatrixView& rows, std::byte* to) {
       Kernels<HalfKernels>(layout.isa)
           .round_to_bfloat16(rows.data, rows.rows * rows.columns, reinterpret_cast<uint16_t*>(to));
     }},
    {"packed GEMM in bfloat16", &FloatKernels::bfloat16_pairs, &HalfKernels::widen_bfloat16,
     [](const MatrixLayout& layout, const MatrixView& rows, std::byte* to) {
       static constexpr float kZeros[kMostPanelColumns] = {};
       for (int64_t row = 0; row < rows.rows; row += 2) {
         const float* even = rows.data + row * rows.columns;
         Kernels<HalfKernels>(layout.isa)
             .pair_rows(even, row + 1 < rows.rows ? even + rows.columns : kZeros, rows.columns,
                        reinterpret_cast<uint32_t*>(to) + row / 2 * rows.columns);
       }
     }},
    {"packed GEMM", nullptr, nullptr, [](const MatrixLayout& layout, const MatrixView& rows, std::byte* to) {
       Kernels<FloatKernels>(layout.isa).copy(Transposed(rows), reinterpret_cast<float*>(to), layout.depth);
     }}};

const StorageFormat& FormatOf(Storage storage) { return kStorageFormats[static_cast<size_t>(storage)]; }

const MicroKernel& KernelOf(Storage storage, Isa isa) {
  const AmxKernels* amx = storage == Storage::kBfloat16Pairs ? AmxKernelsFor(isa) : nullptr;
  if (amx != nullptr) return amx->bfloat16_pairs;
  const auto member = FormatOf(storage).kernel;
  return member != nullptr ? Kernels<FloatKernels>(isa).*member : Kernels<ThinKernels>(isa).float32;
}

// Where a row of a panel starts. In column-major order, that is the row's element in the first column.
template <class Byte>
Byte* RowOf(const MatrixLayout& layout, Byte* data, int64_t matrix, int64_t panel, int64_t row) {
  if (layout.storage == Storage::kColumns) return layout.panels.Row<Byte>(data, matrix, 0, 0) + row * kFloatBytes;
  return layout.panels.Row<Byte>(data, matrix, panel, row);
}

// Writes dense floats that lie within one panel.
void Write(const MatrixLayout& layout, const MatrixView& floats, const BlockOrigin& origin, std::byte* to) {
  const PanelLayout& panels = layout.panels;
  const int64_t panel = origin.column / panels.width, group = layout.kernel().depth_group;
  const bool by_columns = layout.storage == Storage::kColumns;
  const int64_t skipped = origin.column % panels.width * (by_columns ? layout.depth * kFloatBytes : panels.group_bytes);
  // Rows that are narrower than the panel are not adjacent in it.
  const int64_t step = by_columns || floats.columns == panels.Stride(panel) ? floats.rows : group;
  for (int64_t row = 0; row < floats.rows; row += step) {
    FormatOf(layout.storage)
        .write(layout, Block(floats, {row, std::min(floats.rows, row + step)}, {0, floats.columns}),
               RowOf(layout, to, origin.matrix, panel, (origin.row + row) / group) + skipped);
  }
}

// Packs up to kPackingRows rows that lie within one panel. If `exact` is not null, it is cleared where that rounds any.
void PackInPanel(const MatrixView& block, const BlockOrigin& origin, const MatrixLayout& layout, std::byte* to,
                 std::atomic<bool>* exact = nullptr) {
  const auto copy = Kernels<FloatKernels>(layout.isa).copy;
  if (layout.storage == Storage::kFloat32) {
    const int64_t panel = origin.column / layout.panels.width, place = origin.column % layout.panels.width;
    return copy(block, layout.panels.Row<float>(to, origin.matrix, panel, origin.row) + place,
                layout.panels.Stride(panel));
  }
  alignas(kAlignment) float floats[kPackingRows * kMostPanelColumns];
  copy(block, floats, block.columns);
  Write(layout, {floats, block.rows, block.columns, block.columns}, origin, to);
  if (exact == nullptr || layout.storage == Storage::kColumns) return;
  const auto& kernels = Kernels<HalfKernels>(layout.isa);
  const HalfKernels::Test holds = layout.storage == Storage::kFloat16 ? kernels.all_float16 : kernels.all_bfloat16;
  if (exact->load(std::memory_order_relaxed) && !holds(floats, block.rows * block.columns)) *exact = false;
}

// Gives rows of a panel of 16-bit weights as floats, followed by a vector that holds only weights and zeros.
void Widen(const PackedMatrix& packed, int64_t matrix, int64_t panel, IndexRange rows, float* floats) {
  const MatrixLayout& layout = packed.layout;
  const int64_t count = rows.size() * layout.panels.Stride(panel);
  std::fill_n(floats + count, layout.kernel().vector_columns, 0.0F);
  (Kernels<HalfKernels>(layout.isa).*FormatOf(layout.storage).widen)(
      layout.panels.Row<const uint16_t>(packed.data, matrix, panel, rows.begin), count, floats);
}

}  // namespace

MatrixLayout::MatrixLayout(int64_t depth, int64_t columns, Storage storage, Isa isa, int64_t matrices)
    : depth(depth), storage(storage), isa(isa) {
  panels = {kernel(), matrices, CeilDivide(depth, kernel().depth_group), columns};
}

int64_t MatrixLayout::bytes() const { return CheckedAdd(panels.bytes(), kPaddingBytes); }
const MicroKernel& MatrixLayout::kernel() const { return KernelOf(storage, isa); }
const char* MatrixLayout::name() const { return FormatOf(storage).name; }

void PackPadding(const MatrixLayout& layout, std::byte* to) {
  std::memset(to + layout.panels.bytes(), 0, kPaddingBytes);
}

void Pack(const Context& context, std::span<const MatrixView> matrices, const MatrixLayout& layout, std::byte* to) {
  ForEachBlock(context, layout.panels, layout.depth, kPackingRows, [&](int64_t index, int64_t panel, IndexRange rows) {
    const IndexRange columns = layout.panels.Columns(panel);
    PackInPanel(Block(matrices[index], rows, columns), {index, rows.begin, columns.begin}, layout, to);
  });
  PackPadding(layout, to);
}

bool PackBlock(const Context& context, const MatrixView& block, const BlockOrigin& origin, const MatrixLayout& layout,
               std::byte* to) {
  if (block.columns == 0) return true;
  const IndexRange all = {origin.column, origin.column + block.columns};
  const int64_t first = all.begin / layout.panels.width, panels = CeilDivide(all.end, layout.panels.width) - first;
  const auto cycles = static_cast<double>(std::min(block.rows, kPackingRows) * layout.panels.width);
  std::atomic<bool> exact = true;
  context.ParallelFor(CeilDivide(block.rows, kPackingRows) * panels, cycles, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t row = item / panels * kPackingRows;
      const IndexRange columns = Within(layout.panels.Columns(first + item % panels), all);
      PackInPanel(Block(block, {row, std::min(block.rows, row + kPackingRows)},
                        {columns.begin - all.begin, columns.end - all.begin}),
                  {origin.matrix, origin.row + row, columns.begin}, layout, to, &exact);
    }
  });
  return exact;
}

void ReadColumn(const PackedMatrix& matrix, int64_t column, float* to) {
  const MatrixLayout& layout = matrix.layout;
  const int64_t panel = column / layout.panels.width, place = column % layout.panels.width;
  const int64_t depth = layout.depth, stride = layout.panels.Stride(panel);
  const auto widen = FormatOf(layout.storage).widen;
  if (widen == nullptr) {
    const auto* from = layout.panels.Row<const float>(matrix.data, 0, panel, 0);
    const MatrixView values = layout.storage == Storage::kColumns ? MatrixView{from + place * depth, 1, depth, 0}
                                                                  : MatrixView{from + place, 1, depth, 0, stride};
    return Kernels<FloatKernels>(layout.isa).copy(values, to, depth);
  }
  const int64_t group = layout.kernel().depth_group;
  const uint16_t* from = layout.panels.Row<const uint16_t>(matrix.data, 0, panel, 0) + place * group;
  uint16_t halves[kPackingRows] = {};
  float floats[kPackingRows];
  for (int64_t first = 0; first < depth; first += kPackingRows) {
    const int64_t count = std::min(kPackingRows, depth - first);
    for (int64_t k = 0; k < count; ++k) halves[k] = from[((first + k) & -group) * stride + (k & (group - 1))];
    (Kernels<HalfKernels>(layout.isa).*widen)(halves, count, floats);
    std::copy_n(floats, count, to + first);
  }
}

void ReadRow(const PackedMatrix& matrix, int64_t row, float* to) {
  const MatrixLayout& layout = matrix.layout;
  const auto widen = FormatOf(layout.storage).widen;
  const int64_t group = widen != nullptr ? layout.kernel().depth_group : 1;
  const int64_t step = layout.storage == Storage::kColumns ? layout.depth : group;
  uint16_t halves[kMostPanelColumns] = {};
  float floats[kMostPanelColumns];
  for (int64_t panel = 0; panel < layout.panels.panels; ++panel) {
    const IndexRange columns = layout.panels.Columns(panel);
    const std::byte* from = RowOf(layout, matrix.data, 0, panel, row / group);
    if (widen == nullptr) {
      for (int64_t i = 0; i < columns.size(); ++i) floats[i] = reinterpret_cast<const float*>(from)[i * step];
    } else {
      const uint16_t* own = reinterpret_cast<const uint16_t*>(from) + row % group;
      for (int64_t i = 0; i < columns.size(); ++i) halves[i] = own[i * step];
      (Kernels<HalfKernels>(layout.isa).*widen)(halves, columns.size(), floats);
    }
    std::copy_n(floats, columns.size(), to + columns.begin);
  }
}

// A kernel widens each 16-bit weight again for every tile of rows. On most processors that takes the units that
// multiply, and is hidden only while the kernel waits for memory, which it does up to about six tiles. More rows share
// one widened copy of each block. So do panels too narrow for the 16-bit kernels.
PackedRight::PackedRight(const PackedMatrix& matrix, int64_t rows) : RightOperand(PanelsOf(matrix)), matrix_(matrix) {
  const MatrixLayout& layout = matrix.layout;
  if (layout.panels.group_bytes == kFloatBytes) return;
  constexpr int64_t kMostTiles = 6;
  const MicroKernel& kernel = layout.kernel();
  const bool free = rows <= kMostTiles * kernel.tile_rows ||
                    (layout.storage == Storage::kFloat16 && WidensFloat16ForFree(layout.isa));
  widest_widened_ = kernel.tile_columns - (free ? kernel.vector_columns : 0);
}

int64_t PackedRight::ScratchBytes(int64_t depth) const {
  const PanelLayout& layout = panels().layout;
  return layout.Stride(layout.panels - 1) <= widest_widened_ ? (depth + 1) * layout.width * kFloatBytes : 0;
}

RightBlock PackedRight::Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const {
  const MatrixLayout& layout = matrix_.layout;
  const int64_t stride = layout.panels.Stride(panel);
  if (stride > widest_widened_) {
    return {RowOf(layout, matrix_.data, product, panel, depth.begin),
            layout.storage == Storage::kColumns ? layout.depth : stride};
  }
  Widen(matrix_, product, panel, depth, reinterpret_cast<float*>(scratch));
  return {scratch, stride, Kernels<FloatKernels>(layout.isa).float32.multiply};
}

}  // namespace ortolan
