#pragma once

// The conversions between 16-bit floats and float32 that passes/canonical/half_precision.h puts into a graph. They are
// not in the registry, so a minimal build needs no Cast for them.

#include "graph/graph.h"

namespace ortolan {

// Converts its input to the type in the attribute "to".
const Operator& ConvertOperator();
// The same for a constant, but never folded: the weights stay narrow in memory, and are widened for each use.
const Operator& WidenWeightsOperator();

// The 16-bit constant behind a WidenWeights node, or else the value itself. Rules that pack weights read through this.
Edge* StoredWeights(Edge* weights);

}  // namespace ortolan
