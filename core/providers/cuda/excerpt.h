#pragma once

// What the C interface hands over, in the core's own types. The elements stay the caller's.

#include "graph/graph.h"
#include "ortolan/provider.h"

namespace ortolan::cuda {

Tensor Borrowed(const OrtolanTensor& tensor, const Device* device);

// Gives the bytes of its weights.
int64_t ReadExcerpt(const OrtolanGraph& excerpt, Graph& graph);

}  // namespace ortolan::cuda
