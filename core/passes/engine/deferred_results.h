#pragma once

// The results of nodes on deferred weights, which are deferred too. Those of the nodes that exporters and rules put
// between weights and their product can be read in pieces, each made from parts of the inputs.

#include "passes/engine/evaluation.h"

namespace ortolan {

// Whether a node works on deferred weights or stands for some, its results are known but for their elements, and making
// those cannot fail.
bool MayDeferResults(const Node& node, const Evaluation& evaluation);

Tensor DeferredResult(const Context& context, const Node& node, const Evaluation& evaluation, size_t output);

}  // namespace ortolan
