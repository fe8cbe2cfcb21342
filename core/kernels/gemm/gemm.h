#pragma once

// Matrix products of floats and doubles. The rows of `c` are `c_stride` apart, and any size may be 0. The bits of a
// result depend only on its own row and column.

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/gemm/packed_matrix.h"

namespace ortolan {

// c = epilogue(a b). A caller that knows which weights it will multiply by `next` can have their start prefetched.
// If `b` is a stack of matrices, `groups` says which rows go with which, and the bias has a row for each matrix.
void Gemm(const Context& context, const MatrixView& a, const PackedMatrix& b, float* c, int64_t c_stride,
          const Epilogue& epilogue = {}, const Panels& next = {}, std::span<const RowGroup> groups = {});

// The same for a `b` that arrives at run time, and for many products of one size. A residual is offset as c is.
void Gemm(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, const Epilogue& epilogue = {}, Isa isa = ActiveIsa());

// c = a b, or c += a b if it `adds`, for each product of a batch.
void Gemm(const Context& context, const DoubleMatrixView& a, const DoubleMatrixView& b, double* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, bool adds = false, Isa isa = ActiveIsa());

}  // namespace ortolan
