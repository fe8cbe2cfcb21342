#pragma once

#include "graph/graph.h"

namespace ortolan {

// A value of the mask below which a key has no weight in an attention node, whatever the padding's own keys are.
//
// Those keys are never computed, so no run can check them. The level rests on an estimate of the scores from the scales
// of the norms and the weights before them, with a wide margin. For trained models it is above -10,000. Where no norm
// comes before the projections, only masks near the lowest float reach it.
float HidingLevel(const Node& attention);

}  // namespace ortolan
