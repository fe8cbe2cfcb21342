#pragma once

// Dynamic quantisation, graphs of QuantizeLinear and DequantizeLinear, and QLinear operators all become PackedInt8.

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Makes a layer from MatMulInteger or ConvInteger.
bool PackIntegerLayer(Patch& patch, const Context& context);
// Makes a layer from QLinearMatMul or QLinearConv.
bool PackQLinearLayer(Patch& patch, const Context& context);
// These make a layer from a node whose operands both come from DequantizeLinear: a Linear or a Conv with constant
// weights, and a MatMul or a Linear of two activations.
bool PackDequantizedLayer(Patch& patch, const Context& context);
bool MultiplyActivations(Patch& patch, const Context& context);
// Makes such a Conv from such a ConvTranspose: see ops/subpixel_conv.h.
bool ConvolveDequantizedSubpixels(Patch& patch, const Context& context);

// Fuses into a layer the Cast and the Mul that turn its int32 sums into floats.
bool FuseScales(Patch& patch, const Context& context);
// Fuses into a layer the QuantizeLinear of its float result.
bool FuseQuantization(Patch& patch, const Context& context);
// Fuses into a layer an Int8Arithmetic with a constant for each column, or with an 8-bit residual.
bool FuseColumnConstant(Patch& patch, const Context& context);
bool FuseQuantizedResidual(Patch& patch, const Context& context);
// Fuses into a layer with an 8-bit result a BatchNormalization and its QuantizeLinear.
bool FuseBatchNorm(Patch& patch, const Context& context);
// Fuses an Int8LookUp into a layer.
bool FuseTable(Patch& patch, const Context& context);

}  // namespace ortolan
