#pragma once

#include "passes/engine/sweep.h"

namespace ortolan {

// A graph that has none of these gives QuantizedRules nothing to do.
constexpr std::string_view kQuantizedOperators =
    "ConvInteger DequantizeLinear MatMulInteger QLinearConv QLinearMatMul com.microsoft:MatMulBnb4 "
    "com.microsoft:MatMulNBits";

// Pack 8-bit and low-bit weights, and fuse the conversions around their layers.
Rules QuantizedRules();

}  // namespace ortolan
