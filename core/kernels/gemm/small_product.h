#pragma once

#include <cstdint>

#include "base/integer.h"
#include "kernels/gemm/panels.h"

// Products on the calling thread, for algorithms that have brought their own blocks into the cache.
namespace ortolan {

// A stride for rows of scratch memory: whole vectors, and an odd number of lines, which spreads them over cache sets.
inline int64_t ScratchStride(int64_t columns) {
  return RoundUp(columns, PanelKernels::kMostLanes) | PanelKernels::kMostLanes;
}

// c = scale a b, or c += scale a b. The rows of `b` are read in whole vectors, even past their end.
struct SmallProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool adds = false;
  float scale = 1;
};

inline void Multiply(const SmallProduct& product, Isa isa) {
  if (product.rows == 0 || product.columns == 0) return;
  const PanelLayout layout(product.columns, isa);
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    const IndexRange columns = layout.Columns(panel);
    float* c = product.c + columns.begin;
    layout.kernels().multiply({product.rows, columns.size(), product.depth, LeftRows{product.a, product.a_stride},
                               Panel{product.b + columns.begin, product.b_stride}, c, product.c_stride,
                               Epilogue{.scale = product.scale, .residual = product.adds ? c : nullptr}});
  }
}

inline MatrixView Transposed(const MatrixView& matrix) {
  return {matrix.data, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

}  // namespace ortolan
