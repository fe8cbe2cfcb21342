#pragma once

#include <vector>

#include "graph/call.h"
#include "graph/shapes.h"
#include "kernels/elementwise/expression.h"

namespace ortolan {

// Runs many elementwise operators on float32 and booleans as one loop, which evaluates their Expression on one tile of
// elements at a time. Each output has the shape that all inputs broadcast to.
class ElementLoop {
 public:
  // Output i is the value results[i] of the expression, as types[i].
  ElementLoop(size_t inputs, std::vector<ScalarStep> steps, std::vector<size_t> results, std::vector<DataType> types)
      : expression_(inputs, std::move(steps), results), results_(std::move(results)), types_(std::move(types)) {}

  void Infer(Shapes& io) const;
  void Run(Call& call) const;

 private:
  Tensor MakeOutput(Call& call, size_t output, const Shape& order) const;

  Expression expression_;
  std::vector<size_t> results_;
  std::vector<DataType> types_;
};

}  // namespace ortolan
