#pragma once

#include "passes/engine/sweep.h"

namespace ortolan {

// Folds constants, brings each idiom to one form, and merges twins. The result is standard ONNX.
void Simplify(Graph& graph, Sweeper& sweeper);

// The fusions that suit every provider.
void Fuse(Graph& graph, Sweeper& sweeper);

}  // namespace ortolan
