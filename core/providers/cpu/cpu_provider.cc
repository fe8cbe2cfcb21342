#include "providers/cpu/cpu_provider.h"

namespace ortolan {

void CpuProvider::Prepare(Graph& graph, Sweeper& sweeper) const { sweeper.Sweep(graph, {}, this); }

}  // namespace ortolan
