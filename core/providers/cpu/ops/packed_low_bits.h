#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"
#include "kernels/gemm/low_bit_matrix.h"

namespace ortolan {

// Each replaces a product of floats and quantised constants by one that holds those packed, in 4 or 8 bits.
bool PackMatMulNBits(Patch& patch, const Context& context);
// For a Linear node whose weights come from DequantizeLinear: by tensor, by column, or by blocks of a column.
bool PackDequantizedLinear(Patch& patch, const Context& context);

// Of a node that one of those has made.
const Owned<LowBitLayout>& LowBitWeightsOf(const Node& node);

}  // namespace ortolan
