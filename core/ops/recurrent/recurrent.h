#pragma once

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// The CPU provider's rule for RNN, GRU and LSTM: packs constant weights once, which a run would otherwise do.
bool PackRecurrentWeights(Patch& patch, const Context& context);

}  // namespace ortolan
