#pragma once

// Models in float16 or bfloat16 compute in float32 from node to node, as they do on onnxruntime's CPU provider.
// Published models depend on that: flan-t5 and magika overflow if each result is rounded.
//
//   x: f16 -> Mul -> ReduceSum -> y: f16   becomes   x: f16 -> Convert -> Mul -> ReduceSum -> Convert -> y: f16
//
// A value is rounded only for a reader that needs the model's own type: an output of a graph, a subgraph, a sequence, a
// custom operator, another provider, a cache, or an operator of Halves::kAsDeclared. A Cast to 16 bits rounds too,
// except that arithmetic which reads its result directly gets the number that went in, unless that is a constant.

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

// Whether folding the node before WidenHalves would round a result that should stay float32.
bool ComputesHalves(const Node& node);

// Takes a graph that has been swept, and says whether it has changed it. If so, it must be swept again.
bool WidenHalves(Graph& graph, const Context& context);

}  // namespace ortolan
