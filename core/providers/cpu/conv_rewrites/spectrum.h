#pragma once

// Audio front ends export a short-time Fourier transform as a convolution or a product with a table of sines.

#include <span>

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Whether only the squares of these nodes' results are read. Only then may a fast Fourier transform take their place:
// where a signal is constant, it gives exact zeros and the table gives rounding errors, so phases would differ.
bool AreOnlySquared(std::span<Node* const> nodes);

// The root is an ortolan:Linear, or a Conv of one channel and one axis without dilation. If `weights`, with a dense row
// for each output, are a window times the rows of a Fourier transform, this gives what the root would with them, but
// for the signs. Otherwise it gives a null wire.
Wire TransformIfFourier(Patch& patch, const Context& context, const Tensor& weights);

}  // namespace ortolan
