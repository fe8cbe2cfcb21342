#pragma once

#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// Takes the slices of `x` at `indices` along an axis, into a dense `y`. An index outside it is reported at `bad_index`.
void GatherInto(Stream& stream, const Tensor& x, int64_t axis, const Tensor& indices, bool negative_counts_back,
                FaultSite bad_index, Tensor y);

}  // namespace ortolan::cuda
