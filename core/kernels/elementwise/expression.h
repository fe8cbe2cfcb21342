#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// A straight-line program of scalar operations on floats. Its values are numbered: first the inputs, then the result
// of each step. It is evaluated one step at a time on a tile of elements, with the loops that the operators use on
// their own, so fusing changes no bit of a result. Values that are not live at the same time share a buffer.
//
// For (x + y) * sigmoid(x), with the product as the only result:
//
//   value   is              buffer
//   0       x               0
//   1       y               1
//   2       Add(0, 1)       1        y is dead from here on
//   3       Sigmoid(0)      0        and so is x
//   4       Multiply(2, 3)  0
class Expression {
 public:
  // `results` are the values that the caller reads after an evaluation. There are at most 256 values.
  Expression(size_t inputs, std::vector<ScalarStep> steps, std::span<const size_t> results);

  size_t inputs() const { return inputs_; }
  size_t values() const { return inputs_ + steps_.size(); }

  // The last value that is computed from this one, or SIZE_MAX for a result. From then on, its memory is free.
  size_t LastUse(size_t value) const { return last_uses_[value]; }

  size_t buffers() const { return buffer_count_; }
  size_t BufferOf(size_t value) const { return buffers_[value]; }

  // `tiles` has the address of `count` floats for each value: a buffer, or any other memory. Inputs are only read.
  void Evaluate(float* const* tiles, int64_t count) const;

 private:
  size_t inputs_;
  std::vector<ScalarStep> steps_;
  std::vector<size_t> last_uses_, buffers_;
  size_t buffer_count_ = 0;
};

}  // namespace ortolan
