#pragma once

#include "graph/graph.h"

namespace ortolan {

// After SetProcessSeed, gives each random node that has no seed one derived from that and its position. So all
// sessions of a model draw the same series. As in onnxruntime, Dropout is left to draw from the process's.
void SeedRandomNodes(Graph& graph);

}  // namespace ortolan
