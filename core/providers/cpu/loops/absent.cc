#include "providers/cpu/loops/fusion.h"

namespace ortolan {

// The nodes run one by one, with the same results.
void FuseChains(Graph& /*graph*/, const Provider& /*cpu*/, bool /*whole_runs*/, FusionLog* /*log*/) {}
void FuseLoops(Graph& /*graph*/, const Provider& /*cpu*/, bool /*whole_runs*/, FusionLog* /*log*/) {}

}  // namespace ortolan
