#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

// Packs a matrix that several nodes use into one constant, which they all read. Those are the products of layers that
// repeat, and the lookups in a table of embeddings that a language model ties to its output layer. An exporter may have
// copied or transposed such a table, so it is recognised by its values.
void PackTiedWeights(Graph& graph, const Provider& provider, const Context& context);

}  // namespace ortolan
