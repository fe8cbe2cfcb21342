#include "providers/cpu/cpu_provider.h"

#include "graph/built.h"
#include "ops/nn/conv.h"
#include "ops/nn/transposed_conv.h"
#include "ops/recurrent/recurrent.h"
#include "passes/fusions/projections.h"
#include "providers/cpu/ops/fused_epilogue.h"
#include "providers/cpu/ops/packed_conv.h"
#include "providers/cpu/ops/packed_linear.h"
#include "providers/cpu/rules/quantized.h"
#include "providers/cpu/rules/shallow_conv.h"
#include "providers/cpu/weights/linking.h"
#include "providers/cpu/weights/shared_tables.h"

namespace ortolan {
namespace {

// The next sweep binds these nodes again. They are changed in place, since a patch would lose their fallbacks.
void SetFlag(Graph& graph, const Provider& provider, std::string_view flag, bool (*applies)(const Node&)) {
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) SetFlag(*body.graph, provider, flag, applies);
    if (node.provider != &provider || !applies(node)) continue;
    node.attributes.Set({flag, 1});
    node.operation = nullptr;
  }
}

bool IsFusedAttention(const Node& node) {
  return node.op == "ortolan:Attention" || node.op == "ortolan:GroupedAttention";
}

bool PacksFilterInEachRun(const Node& node) {
  return (node.op == "Conv" && !node.In(1)->constant) || node.op == "ortolan:ConvInputGrad";
}

std::vector<Rule> PackingRules() {
  std::vector<Rule> rules;
  if constexpr (IsBuilt("ortolan:Linear")) rules.push_back({"ortolan:Linear", PackLinear});
  if constexpr (IsBuilt("Conv")) rules.push_back({"Conv", PackConv});
  if constexpr (IsBuilt("ConvTranspose")) rules.push_back({"ConvTranspose", PackTransposedWeights});
  if constexpr (IsBuilt("RNN", "GRU", "LSTM")) rules.push_back({"", PackRecurrentWeights});
  return rules;
}

}  // namespace

void CpuProvider::Prepare(Graph& graph, Sweeper& sweeper) const {
  static constexpr Rule kChaining[] = {{kPackedConv, ChainConvs, "chain of convolutions"}};
  if constexpr (IsBuilt("Conv")) UnfoldShallowOutputs(graph, *this, sweeper.context());
  if constexpr (IsBuilt(kReadersOfProjections)) MergeProjections(graph, sweeper.log());
  PackQuantized(graph, sweeper, *this);
  if (precision_ == Precision::kBfloat16) SetFlag(graph, *this, "in_bfloat16", IsFusedAttention);
  SetFlag(graph, *this, Convolution::kFastMethods, PacksFilterInEachRun);
  sweeper.Sweep(graph, PackingRules(), this);
  if constexpr (IsBuilt("Gather")) ShareTables(graph, sweeper.context());
  sweeper.Sweep(graph, EpilogueRules(), this);
  if constexpr (IsBuilt("Conv")) sweeper.Sweep(graph, kChaining, this);
  if constexpr (IsBuilt("ortolan:Linear", "Conv")) LinkWeights(graph);
}

}  // namespace ortolan
