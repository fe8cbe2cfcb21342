#pragma once

// Dynamic quantisation, graphs of QuantizeLinear and DequantizeLinear, and QLinear operators all become PackedInt8.

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Makes a layer from MatMulInteger or ConvInteger.
bool PackIntegerLayer(Patch& patch, const Context& context);
// Makes a layer from QLinearMatMul or QLinearConv.
bool PackQLinearLayer(Patch& patch, const Context& context);
// Makes a layer from a Linear or Conv node whose operands both come from DequantizeLinear.
bool PackDequantizedLayer(Patch& patch, const Context& context);

// Fuses into a layer the Cast and the Mul that turn its int32 sums into floats.
bool FuseScales(Patch& patch, const Context& context);
// Fuses into a layer the QuantizeLinear of its float result.
bool FuseQuantization(Patch& patch, const Context& context);
// Fuses into a layer with an 8-bit result the Add of another 8-bit tensor, and the QuantizeLinear of the sum.
bool FuseQuantizedResidual(Patch& patch, const Context& context);

// Removes a QuantizeLinear that undoes a DequantizeLinear, even across an operator that only picks elements.
bool StayQuantized(Patch& patch, const Context& context);

}  // namespace ortolan
