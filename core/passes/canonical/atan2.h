#pragma once

// ONNX has no atan2, so exporters spell it out around Atan(y / x). That gives NaN at the origin, and PyTorch's formula
// gives -pi for pi on the negative axis. Both points are common in the spectrum of a silence, so the framework's own
// function is put back at every optimisation level, and before any part of the formula is folded.

#include "passes/engine/sweep.h"

namespace ortolan {

// The sweeper must not fold.
void RestoreAtan2(Graph& graph, Sweeper& sweeper);

}  // namespace ortolan
