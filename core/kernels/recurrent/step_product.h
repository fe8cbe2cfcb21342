#pragma once

// The product that a recurrent layer repeats for each step. With few rows, its time is that of reading the weights, so
// each thread keeps the same panels from step to step, and they stay in its core's cache.
//
// Successive steps pass over the panels in opposite directions. A cache keeps what was read last, so if the panels are
// only a little too large for it, passes in one direction would find none of them there:
//
//     step 0:  0 1 2 3 4 5        cached afterwards:  2 3 4 5
//     step 1:  5 4 3 2 1 0        only 1 and 0 come from beyond the cache
//
// The depth is never split, so a result's bits depend on neither the direction, the threads nor the other rows.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/gemm/packed_matrix.h"

namespace ortolan {

// c = a b + bias + residual, where the rows of `a` are dense and `b` is stored as float32.
void MultiplyStep(const Context& context, int64_t step, const MatrixView& a, const PackedMatrix& b, float* c,
                  int64_t c_stride, const float* bias, const float* residual);

}  // namespace ortolan
