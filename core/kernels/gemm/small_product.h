#pragma once

// Products of floats on the calling thread and without the driver, for operands that are in the cache already.

#include <cstdint>

#include "kernels/gemm/operands.h"

namespace ortolan {

// Runs a block of any number of columns, one panel after another. Its `b` is either strided or `packed` in panels.
inline void MultiplyPanels(const MicroKernel& kernel, BlockProduct&& block, bool packed = false) {
  const int64_t width = PanelWidth(kernel, block.columns);
  for (int64_t left = block.columns;; left -= width) {
    block.columns = std::min(width, left);
    if (packed) block.b.stride = block.columns;
    kernel.multiply(block);
    if (left <= width) return;
    block.b.data = static_cast<const float*>(block.b.data) + width * (packed ? block.depth : 1);
    block.c = static_cast<float*>(block.c) + width;
    if (block.epilogue.bias != nullptr) block.epilogue.bias += width;
    if (block.epilogue.residual != nullptr) block.epilogue.residual += width;
  }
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
  MultiplyPanels(Kernels<FloatKernels>(isa).float32,
                 {product.rows, product.columns, product.depth, LeftBlock{product.a, product.a_stride * kFloatBytes},
                  RightBlock{product.b, product.b_stride}, product.c, product.c_stride,
                  Epilogue{.scale = product.scale, .residual = product.adds ? product.c : nullptr}});
}

}  // namespace ortolan
