#pragma once

// Right-hand sides of floating-point weights, packed once for many products: unpadded panels (panels.h) in one of the
// formats of Storage. A vector of zeros follows them, since kernels read the last row in whole vectors.

#include <cstdint>
#include <span>

#include "kernels/gemm/driver.h"
#include "kernels/gemm/packed.h"
#include "kernels/gemm/storage.h"

namespace ortolan {

struct MatrixLayout {
  MatrixLayout() = default;
  MatrixLayout(int64_t depth, int64_t columns, Storage storage = Storage::kFloat32, Isa isa = ActiveIsa(),
               int64_t matrices = 1);

  int64_t bytes() const;
  int64_t columns() const { return panels.columns; }
  const MicroKernel& kernel() const;
  const char* name() const;  // Of its product, for the profiler.

  PanelLayout panels;
  int64_t depth = 0;  // In values, where that of the panels is in groups.
  Storage storage = Storage::kFloat32;
  Isa isa = Isa::kBaseline;
};

using PackedMatrix = Packed<MatrixLayout>;

inline Panels PanelsOf(const PackedMatrix& matrix) { return {matrix.layout.panels, matrix.data}; }

// For Storage::kFloat16, the values must be exact. The other formats round them.
void Pack(const Context& context, std::span<const MatrixView> matrices, const MatrixLayout& layout, std::byte* to);
inline void Pack(const Context& context, const MatrixView& matrix, const MatrixLayout& layout, std::byte* to) {
  Pack(context, std::span(&matrix, 1), layout, to);
}
// Packs any part of a matrix that starts in an even row, and returns whether the format holds its values exactly.
bool PackBlock(const Context& context, const MatrixView& block, const BlockOrigin& origin, const MatrixLayout& layout,
               std::byte* to);
// For code that fills the panels itself: writes the zeros after them.
void PackPadding(const MatrixLayout& layout, std::byte* to);

// Writes the `depth` values of a column of the first matrix, so that the matrix can serve as a table of embeddings too.
void ReadColumn(const PackedMatrix& matrix, int64_t column, float* to);
// The same for the `columns()` values of a row.
void ReadRow(const PackedMatrix& matrix, int64_t row, float* to);

// The driver's operand for a packed matrix that will be multiplied by `rows` rows.
class PackedRight final : public RightOperand {
 public:
  PackedRight(const PackedMatrix& matrix, int64_t rows);

  int64_t ScratchBytes(int64_t depth) const override;
  RightBlock Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const override;

 private:
  const PackedMatrix& matrix_;
  int64_t widest_widened_ = 0;  // Panels of up to this many columns are widened to float32 before the kernel runs.
};

}  // namespace ortolan
