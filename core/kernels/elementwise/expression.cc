#include "kernels/elementwise/expression.h"

#include <algorithm>

#include "kernels/elementwise/scalar_kernels.h"

namespace ortolan {

Expression::Expression(size_t inputs, std::vector<ScalarStep> steps, std::span<const size_t> results)
    : inputs_(inputs), steps_(std::move(steps)), last_uses_(values(), SIZE_MAX) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    auto& [function, operands] = steps_[step];
    // Unused operands repeat the first, so that Evaluate can look up all three.
    std::fill(operands.begin() + OperandCount(function.op), operands.end(), operands[0]);
    for (const size_t operand : operands) last_uses_[operand] = inputs_ + step;
  }
  for (const size_t result : results) last_uses_[result] = SIZE_MAX;

  std::vector<size_t> vacant;
  for (size_t value = 0; value < values(); ++value) {
    for (size_t earlier = 0; earlier < value; ++earlier) {
      if (last_uses_[earlier] == value) vacant.push_back(buffers_[earlier]);
    }
    if (vacant.empty()) vacant.push_back(buffer_count_++);
    buffers_.push_back(vacant.back());
    vacant.pop_back();
  }
}

void Expression::Evaluate(float* const* tiles, int64_t count) const {
  const auto apply = Kernels<ScalarKernels>().apply;
  float* const* result = tiles + inputs_;
  for (const auto& [function, operands] : steps_) {
    apply(function, tiles[operands[0]], tiles[operands[1]], tiles[operands[2]], *result++, count);
  }
}

}  // namespace ortolan
