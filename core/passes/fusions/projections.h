#pragma once

#include "graph/graph.h"

namespace ortolan {

class FusionLog;

constexpr Declaration kMergesProjections = {
    .matches =
        "Attention LinearAttention com.microsoft:GroupQueryAttention com.microsoft:LinearAttention "
        "com.microsoft:MultiHeadAttention ortolan:Attention ortolan:Gate",
    .makes = "CastLike Concat Expand Reshape Split"};

// Joins the products that make queries, keys and values from one input into one, whose result is split into views; and
// likewise the two that a gate reads.
// The new nodes are not yet bound, so a sweep must come next. `log` may be null.
void MergeProjections(Graph& graph, FusionLog* log);

}  // namespace ortolan
