#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Each replaces a product of floats and quantised constants by one that reads them packed, in 4 or 8 bits.
bool PackMatMulNBits(Patch& patch, const Context& context);
bool PackMatMulBnb4(Patch& patch, const Context& context);
// For a Linear node whose weights come from DequantizeLinear, with a scale per tensor, column, or block of a column.
bool PackDequantizedLinear(Patch& patch, const Context& context);

}  // namespace ortolan
