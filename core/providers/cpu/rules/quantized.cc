#include "providers/cpu/rules/quantized.h"

#include <algorithm>

#include "graph/built.h"
#include "providers/cpu/ops/packed_low_bits.h"
#include "providers/cpu/ops/quantized_operation.h"
#include "providers/cpu/rules/int8_rules.h"
#include "providers/cpu/weights/shared_low_bit_tables.h"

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
    {"Mul", FuseScales, "scales into layer"},
    {"Add", FuseBias, "bias into layer"},
    {"QuantizeLinear", FuseQuantization, "quantisation into layer"},
    {"QuantizeLinear", FuseQuantizedResidual, "residual into layer"},
    {"QuantizeLinear", StayQuantized},
};

constexpr std::string_view kSigns[] = {"DequantizeLinear", "MatMulInteger", "ConvInteger",
                                       "QLinearMatMul",    "QLinearConv",   "com.microsoft:MatMulNBits"};

// Spares other models the time of the sweeps.
bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return std::ranges::count(kSigns, node.op) > 0 ||
           std::ranges::any_of(node.bodies, [](const Body& body) { return IsQuantized(*body.graph); });
  });
}

}  // namespace

void PackQuantized(Graph& graph, Sweeper& sweeper, const Provider& provider) {
  if constexpr (IsBuilt(kSigns)) {
    if (IsQuantized(graph)) {
      ShareLowBitTables(graph, provider, sweeper.context());
      sweeper.Sweep(graph, kRules, &provider);
    }
  }
  sweeper.FoldQuantizedWeights(graph);
}

}  // namespace ortolan
