#pragma once

#include <string_view>

#include "graph/graph.h"

namespace ortolan::nchwc {

inline constexpr std::string_view kOperators =
    "com.microsoft.nchwc:AveragePool com.microsoft.nchwc:Conv com.microsoft.nchwc:GlobalAveragePool "
    "com.microsoft.nchwc:GlobalMaxPool com.microsoft.nchwc:MaxPool com.microsoft.nchwc:ReorderInput "
    "com.microsoft.nchwc:ReorderOutput com.microsoft.nchwc:Upsample";

// Gives each node of com.microsoft.nchwc the attributes of ops/nchwc/layout.h, which its decomposition needs. The
// result for a graph that onnxruntime wrote is the graph that it started from: no reordering and no padding channels.
// It must run before the first sweep.
void PlanUnblocking(Graph& graph);

}  // namespace ortolan::nchwc
