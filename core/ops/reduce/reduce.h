#pragma once

#include <span>

#include "graph/call.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "ops/reduce/fold.h"

namespace ortolan {

// ReduceSum and the other operators that fold axes.
struct Reduce {
  Fold fold;
  Reduction::Finish finish;
  bool keeps_axes, no_axes_means_none, widens;

  Reduce(const Attributes& attributes, Fold fold, Reduction::Finish finish = Reduction::kAsItIs);

  static bool Lower(Patch& patch);
  void Infer(Shapes& io) const;
  void Propagate(Shapes& io) const;
  void Run(Call& call) const;

  DataType ComputeType(DataType type) const;
  // The distinct axes, counted from the front, that a node with this list folds.
  Shape AxesOf(std::span<const int64_t> given, int64_t rank) const;
  // The shape of the result.
  Dims Without(const Dims& shape, const Shape& axes) const;
};

}  // namespace ortolan
