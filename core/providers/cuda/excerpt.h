#pragma once

// Converts the arguments of the C interface to the core's types, without copying elements.

#include "graph/graph.h"
#include "ortolan/provider.h"

namespace ortolan::cuda {

Tensor Borrowed(const OrtolanTensor& tensor, const Device* device);

// Gives the bytes of its weights.
int64_t ReadExcerpt(const OrtolanGraph& excerpt, Graph& graph);

}  // namespace ortolan::cuda
