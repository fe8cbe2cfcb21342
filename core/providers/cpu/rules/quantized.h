#pragma once

#include "passes/engine/sweep.h"

namespace ortolan {

// A graph that has none of these gives QuantizedRules nothing to do.
constexpr std::string_view kQuantizedOperators =
    "ConvInteger DequantizeLinear MatMulInteger QLinearConv QLinearMatMul com.microsoft:MatMulBnb4 "
    "com.microsoft:MatMulNBits";

// Pack 8-bit and low-bit weights, and fuse the conversions around their layers.
Rules QuantizedRules();
// Make int8 activations uint8, before the rules above.
Rules UnsignedLevelRules();
// Fuse each QuantizeLinear that is left with the node before it, once layers have their float epilogues.
Rules LastQuantizationRules();

}  // namespace ortolan
