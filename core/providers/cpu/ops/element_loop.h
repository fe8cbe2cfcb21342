#pragma once

#include <array>
#include <variant>
#include <vector>

#include "kernels/elementwise/logic_kernels.h"
#include "kernels/elementwise/vector_math.h"
#include "ops/math/unary.h"

namespace ortolan {

// Many elementwise operators on float32 and booleans as one loop, which takes a tile at a time through all of them.
// They use the kernels that they would alone, so the bits are the same. Each output has the shape that all inputs
// broadcast to.
class ElementLoop {
 public:
  using Function = std::variant<Arithmetic, Logic, Activation, Unary>;

  // Values are numbered: first the inputs, then the result of each step.
  struct Step {
    Function function;
    std::array<size_t, 3> operands;  // Those that the function does not take repeat another.
  };
  struct Output {
    size_t step;
    DataType type;
  };

  ElementLoop(size_t inputs, std::vector<Step> steps, std::vector<Output> outputs);

  void Infer(Shapes& io) const;
  void Run(Call& call) const;

 private:
  Tensor MakeOutput(Call& call, size_t output, const Shape& order) const;

  size_t inputs_;
  std::vector<Step> steps_;
  std::vector<Output> outputs_;
  std::vector<size_t> last_readers_, buffers_;  // Of each value.
  int buffer_count_ = 0;
};

}  // namespace ortolan
