#pragma once

// The operators that evaluate an Expression on its own, or for a reduction.

#include <vector>

#include "graph/call.h"
#include "graph/shapes.h"
#include "ops/reduce/reduce.h"
#include "providers/cpu/loops/tiled_expression.h"

namespace ortolan {

// Runs many elementwise operators as one loop. Each output has the shape that all inputs broadcast to.
struct ElementLoop {
  Expression expression;
  std::vector<DataType> types;  // Of the outputs: float32 or bool.

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// Reduces the one result of an expression, which is computed a block at a time and never stored.
struct ReduceLoop {
  Expression expression;
  Reduce reduce;
  Shape axes;

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

// The first `count` inputs of a call.
LoopInputs FirstInputs(const Call& call, size_t count);

// Makes an output for a result of an expression that reads the call's first inputs. It is dense once its axes are put
// in `order`, and reuses the memory of an input if it can.
Tensor MakeLoopOutput(Call& call, size_t output, const Expression& expression, size_t result, const Shape& order);

// The elements of such an output from number `first` on.
TiledExpression::Output OutputFrom(Tensor& output, int64_t first);

}  // namespace ortolan
