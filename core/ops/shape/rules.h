#pragma once

// What the shape rules of operators that move data have in common.

#include "graph/shapes.h"
#include "ortolan/function_ref.h"

namespace ortolan {

Dims UnknownSizes(size_t rank);

// The elements of an input that has one or two of them for each axis.
Dims AxisList(Shapes& io, size_t input);

// The same, where each is a size.
Dims SizeList(Shapes& io, size_t input);

// The axes that an optional input names, or else the first `count`. Nothing, where they are not known yet.
std::optional<Shape> AxesOrFirst(Shapes& io, size_t input, size_t count, int64_t rank);

// The shape of all inputs joined along an axis. As in onnxruntime, one of length 0 may have any other sizes.
std::optional<Dims> ConcatenatedShape(const Shapes& io, int64_t axis);

// Throws unless the input is of an integer type.
void RequireIndices(const Shapes& io, size_t input);

// The shape of an output, if that is an integer tensor small enough to have its elements followed.
std::optional<Shape> FollowedShape(Shapes& io, size_t output);

// Says that output 0 has the elements of input 0, in the same order.
void PropagateUnchanged(Shapes& io);

// Says that an output has the elements that `view` picks from a tensor of the shape of input 0.
void PropagateView(Shapes& io, size_t output, FunctionRef<Tensor(const Tensor&)> view);

}  // namespace ortolan
