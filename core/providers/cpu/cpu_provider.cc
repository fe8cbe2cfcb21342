#include "providers/cpu/cpu_provider.h"

#include "ops/recurrent/recurrent.h"
#include "passes/projections.h"
#include "providers/cpu/packed_conv.h"
#include "providers/cpu/packed_linear.h"
#include "providers/cpu/quantized.h"
#include "providers/cpu/shared_tables.h"
#include "providers/cpu/tail.h"

namespace ortolan {

void CpuProvider::Prepare(Graph& graph, Sweeper& sweeper) const {
  static constexpr Rule kPacking[] = {
      {"ortolan:Linear", PackLinear}, {"Conv", PackConv}, {"RNN", PackRecurrentWeights}, {"GRU", PackRecurrentWeights},
      {"LSTM", PackRecurrentWeights},
  };
  static constexpr Rule kChaining[] = {{kPackedConv, ChainConvs}};
  MergeProjections(graph);
  PackQuantized(graph, sweeper, *this);
  sweeper.Sweep(graph, kPacking, this);
  ShareTables(graph, sweeper.context());
  sweeper.Sweep(graph, TailRules(), this);
  sweeper.Sweep(graph, kChaining, this);
  LinkProducts(graph);
}

}  // namespace ortolan
