#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

// Makes a Gather read the weights of a packed product, where its table is their transpose. Language models tie their
// embedding to their output layer so, and it is their largest matrix. Exporters may have copied it, so values decide.
void ShareTables(Graph& graph, const Context& context);

}  // namespace ortolan
