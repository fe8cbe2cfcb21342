#include "passes/pipeline.h"

namespace ortolan {

void Simplify(Graph& graph, Sweeper& sweeper) { sweeper.Sweep(graph, {}); }

void Fuse(Graph& graph, Sweeper& sweeper) { sweeper.Sweep(graph, {}); }

}  // namespace ortolan
