#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/elementwise/scalar_kernels.h"

namespace ortolan {

// A straight-line program of scalar operations on floats. Its values are numbered: first the inputs, then the result
// of each step. It is evaluated one step at a time on a tile of elements, with the formulas that the operators use on
// their own, so fusing changes no bit of a result. Values that are not live at the same time share a buffer.
//
// For (x + y) * tanh(sigmoid(x)), with the product as the only result:
//
//   value   is              lies in
//   0       x               the caller's memory
//   1       y               the caller's memory
//   2       Add(0, 1)       buffer 0
//   3       Sigmoid(0)      buffer 1
//   4       Tanh(3)         buffer 1, since value 3 is dead from here on
//   5       Multiply(2, 4)  the caller's memory
class Expression {
 public:
  // Buffers start at multiples of this many floats.
  static constexpr int64_t kBufferAlignment = 16;

  // `results` are the values that go to the caller's memory. They are distinct, and none is an input.
  Expression(size_t inputs, const std::vector<ScalarStep>& steps, std::vector<uint32_t> results);

  size_t inputs() const { return inputs_; }
  size_t values() const { return inputs_ + steps_.size(); }
  size_t results() const { return results_.size(); }
  size_t buffers() const { return buffers_; }
  // A rough cost of each element.
  double cycles() const { return cycles_; }

  // Whether a result may lie in the memory of an input, because no later step reads that.
  bool MayOverwrite(size_t input, size_t result) const { return last_uses_[input] <= results_[result]; }

  // `values` starts with the inputs, and has room for all others. `buffers` has room for buffers() tiles, each rounded
  // up to kBufferAlignment.
  void Evaluate(const ScalarKernels& kernels, OperandBlock* values, const ResultBlock* results, float* buffers,
                int64_t rows, int64_t columns) const;

 private:
  struct Step {
    ScalarStep scalar;
    bool is_result = false;
    uint32_t place = 0;  // The number of its result, or of its buffer.
  };

  size_t inputs_;
  std::vector<Step> steps_;
  std::vector<uint32_t> results_, last_uses_;
  uint32_t buffers_ = 0;
  double cycles_ = 0;
};

// Builds an Expression whose inputs turn up between its steps.
class ExpressionBuilder {
 public:
  using Term = uint32_t;

  // Inputs are numbered in the order of these calls.
  Term Input() { return kInput | inputs_++; }
  Term Apply(const ScalarFunction& function, Term a, Term b = 0, Term c = 0);
  // The results are distinct, and come from Apply.
  Expression Finish(std::vector<Term> results);

 private:
  static constexpr Term kInput = 1U << 31;

  uint32_t inputs_ = 0;
  std::vector<ScalarStep> steps_;
};

}  // namespace ortolan
