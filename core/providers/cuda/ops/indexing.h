#pragma once

#include <optional>

#include "providers/cuda/kernels/indexing.h"
#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// Takes the slices of `x` at `indices` along an axis, into a dense `y`. An index outside it is reported at `bad_index`,
// if that is a site, and gives zeros.
void GatherInto(Stream& stream, const Tensor& x, int64_t axis, const Tensor& indices, bool negative_counts_back,
                FaultSite bad_index, Tensor y);

// The places, in a dense tensor of that shape, of the elements at the coordinates of `indices`, except along `axis`.
// Of `problem`, only what concerns bad indices need be set.
Tensor ElementPlaces(Stream& stream, PlacesProblem problem, const Shape& shape, int64_t axis, const Tensor& indices);
// The elements of `x` at such places.
void GatherPlaces(Stream& stream, const Tensor& x, const Tensor& places, Tensor y);

// Merges the equal parts of `updates` into as long parts of a dense `y`, which `places` number.
void ScatterInto(Stream& stream, ScatterProblem::Merge merge, const Tensor& places, const Tensor& updates, Tensor y);

}  // namespace ortolan::cuda
