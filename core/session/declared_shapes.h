#pragma once

// Compares the shapes that a file declares with those that were inferred. Both functions need a graph that has been
// swept.

#include "graph/graph.h"
#include "onnx/reader.h"

namespace ortolan {

// Adds to the outputs' types what is inferred: sizes, and the names of the inputs' free axes. As in onnxruntime, where
// the two contradict each other the size or the rank is left open.
void CompleteOutputTypes(const Graph& graph, Signature& signature);

// Throws at such a contradiction, in an output or in a value between nodes.
void RequireDeclaredShapes(const Graph& graph, const Signature& signature);

}  // namespace ortolan
