#pragma once

#include <cstdint>
#include <span>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

// Strides count elements, and may be anything.
struct DoubleMatrixView {
  const double* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;
};

// c = a b, or c += a b if it `adds`, for each product of a batch. Any size may be 0. The bits of a result depend only
// on its own row and column.
void Gemm(const Context& context, const DoubleMatrixView& a, const DoubleMatrixView& b, double* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, bool adds = false, Isa isa = ActiveIsa());

}  // namespace ortolan
