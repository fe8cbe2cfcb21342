#pragma once

// Weights that are made from deferred ones, and can be read in pieces (weight_pieces.h) as those can. Even when all of
// them are needed they are made a piece at a time, so their sources are never in memory whole.

#include <cstdint>

#include "graph/weight_loader.h"

namespace ortolan {

// As Rearranged, for weights of which `make` gives any run of entries on one axis, in their own shape.
Tensor RearrangedInSlices(const Context& context, DataType type, const Shape& shape, int64_t axis, const Recipe& recipe,
                          const decltype(Slicer::make)& make);

// The part of this shape that begins at `starts`. A view would read all the weights, even for a load that finds them in
// the cache.
Tensor Cropped(const Context& context, const Tensor& weights, const Shape& starts, const Shape& shape);

// Joins tensors of one type, whose shapes differ only on this axis.
Tensor Concatenated(const Context& context, const std::vector<Tensor>& parts, int64_t axis);

}  // namespace ortolan
