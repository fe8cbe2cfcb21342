#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

// Replaces a Linear node whose weights and bias are constants by one that holds them packed.
bool PackLinear(Patch& patch, const Context& context);

// Null unless PackLinear made the node.
const Owned<MatrixLayout>* PackedWeightsOf(const Node& node);

}  // namespace ortolan
