#pragma once

// Dynamic quantisation, graphs of QuantizeLinear and DequantizeLinear, and QLinear operators all become PackedInt8.

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// These start a layer, from MatMulInteger or ConvInteger,
bool PackIntegerLayer(Patch& patch, const Context& context);
// from QLinearMatMul or QLinearConv,
bool PackQLinearLayer(Patch& patch, const Context& context);
// and from a Linear or Conv node whose operands both come from DequantizeLinear.
bool PackDequantizedLayer(Patch& patch, const Context& context);

// These let it absorb the Mul that turns its sums into real numbers,
bool FuseScales(Patch& patch, const Context& context);
// the QuantizeLinear that turns those into levels,
bool FuseQuantization(Patch& patch, const Context& context);
// and the QuantizeLinear of their sum with other levels.
bool FuseQuantizedResidual(Patch& patch, const Context& context);

// Removes a QuantizeLinear that undoes a DequantizeLinear, even across an operator that only picks elements.
bool StayQuantized(Patch& patch, const Context& context);

}  // namespace ortolan
