#pragma once

#include <memory>
#include <vector>

#include "kernels/gemm/epilogue.h"
#include "providers/cpu/loops/formula.h"

namespace ortolan {

// A Formula as the end of the epilogue that makes one of its inputs.
struct Chained {
  std::shared_ptr<const EpilogueChain> chain;  // Null if the formula does not fit.
  Edge* operand = nullptr;
};

// `sums` is that input, in which `spatial_axes` follow the axis of the columns. The formula must have one output, of
// the same shape. Its other inputs must be constants with a single value or one for each column, but for one operand,
// which again has the same shape.
Chained AsChain(const Formula& formula, const Edge& sums, int64_t spatial_axes);

}  // namespace ortolan
