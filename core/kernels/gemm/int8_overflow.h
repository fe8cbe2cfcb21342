#pragma once

// The second way to keep sums in int16 exact (see int8_kernels.h), and the faster one where most inputs are small, as
// they are after a Relu.
//
// By the Cauchy-Schwarz inequality, a sum of four products is at most the norm of its inputs times the norm of its
// positive weights, or of its negative ones. So the weights stay whole, and each int16 of a step has a safe norm of
// inputs, at which no column can overflow. If the largest norm of weights is 200, that is 32767 / 200, or 163. Each
// product first finds the steps of its input that exceed it, and the kernel computes those again exactly.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/gemm/int8_kernels.h"
#include "kernels/gemm/panels.h"

namespace ortolan {

// Writes the squared safe norm of both sums of each step, which is one for each row of the panels.
void FindSafeNorms(const Context& context, const Panels& weights, int32_t* norms);

// The elements of Int8Overflows::rows for one band of an input of so many words, with room for whole vectors.
inline int64_t OverflowStride(int64_t depth) { return (depth + kMostLanes) / 2; }

// Fills in a band's elements of Int8Overflows.
Int8Overflows::Count FindOverflows(const Int8Kernels& kernels, const BlockProduct& band, const int32_t* safe_norms,
                                   uint64_t* rows);

}  // namespace ortolan
