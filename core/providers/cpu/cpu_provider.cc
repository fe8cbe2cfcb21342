#include "providers/cpu/cpu_provider.h"

#include "ops/recurrent/recurrent.h"
#include "passes/projections.h"
#include "providers/cpu/linking.h"
#include "providers/cpu/packed_conv.h"
#include "providers/cpu/packed_linear.h"
#include "providers/cpu/quantized.h"
#include "providers/cpu/shallow_conv.h"
#include "providers/cpu/shared_tables.h"
#include "providers/cpu/tail.h"

namespace ortolan {
namespace {

// The next sweep binds these nodes again. They are changed in place, since a patch would lose their fallbacks.
void AttendInBfloat16(Graph& graph, const Provider& provider) {
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) AttendInBfloat16(*body.graph, provider);
    if (node.provider != &provider || (node.op != "ortolan:Attention" && node.op != "ortolan:GroupedAttention"))
      continue;
    node.attributes.Set({"in_bfloat16", 1});
    node.operation = nullptr;
  }
}

}  // namespace

void CpuProvider::Prepare(Graph& graph, Sweeper& sweeper) const {
  static constexpr Rule kPacking[] = {
      {"ortolan:Linear", PackLinear}, {"Conv", PackConv}, {"RNN", PackRecurrentWeights}, {"GRU", PackRecurrentWeights},
      {"LSTM", PackRecurrentWeights},
  };
  static constexpr Rule kChaining[] = {{kPackedConv, ChainConvs, "chain of convolutions"}};
  UnfoldShallowOutputs(graph, *this, sweeper.context());
  MergeProjections(graph, sweeper.log());
  PackQuantized(graph, sweeper, *this);
  if (precision_ == Precision::kBfloat16) AttendInBfloat16(graph, *this);
  sweeper.Sweep(graph, kPacking, this);
  ShareTables(graph, sweeper.context());
  sweeper.Sweep(graph, TailRules(), this);
  sweeper.Sweep(graph, kChaining, this);
  LinkWeights(graph);
}

}  // namespace ortolan
