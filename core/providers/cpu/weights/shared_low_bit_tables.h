#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

// Where a GatherBlockQuantized and a MatMulNBits have one table, packs it for the product and lets the other read that.
void ShareLowBitTables(Graph& graph, const Provider& provider, const Context& context);

}  // namespace ortolan
