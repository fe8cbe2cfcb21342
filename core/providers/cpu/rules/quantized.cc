#include "providers/cpu/rules/quantized.h"

#include "providers/cpu/ops/packed_low_bits.h"
#include "providers/cpu/ops/quantized_operation.h"
#include "providers/cpu/rules/int8_rules.h"

namespace ortolan {
namespace {

constexpr std::string_view kMatMulNBits = "com.microsoft:MatMulNBits";

constexpr Rule kRules[] = {
    {"MatMulInteger", PackIntegerLayer},
    {"ConvInteger", PackIntegerLayer},
    {"QLinearMatMul", PackQLinearLayer},
    {"QLinearConv", PackQLinearLayer},
    {"Conv", PackDequantizedLayer, "8-bit layer"},
    {"ortolan:Linear", PackDequantizedLayer, "8-bit layer"},
    {"ortolan:Linear", PackDequantizedLinear, "quantised weights"},
    {kMatMulNBits, PackMatMulNBits},
    {"com.microsoft:MatMulBnb4", PackMatMulBnb4},
    {"Mul", FuseScales, "scales into layer"},
    {"Add", FuseBias, "bias into layer"},
    {"QuantizeLinear", FuseQuantization, "quantisation into layer"},
    {"QuantizeLinear", FuseQuantizedResidual, "residual into layer"},
    {"QuantizeLinear", StayQuantized},
};

}  // namespace

Rules QuantizedRules() { return kRules; }

}  // namespace ortolan
