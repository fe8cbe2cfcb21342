#include "kernels/elementwise/expression.h"

#include <algorithm>
#include <utility>

#include "base/integer.h"

namespace ortolan {
namespace {

double CyclesOf(ScalarOp op) {
  using enum ScalarOp;
  if (op >= kPower && op <= kFlooredRemainder) return 20;
  const bool has_polynomial = (op >= kSigmoid && op < kAbs) || (op >= kFirstRareOp && op <= kMish);
  return has_polynomial ? 1 : 0.25;
}

}  // namespace

Expression::Expression(size_t inputs, const std::vector<ScalarStep>& steps, std::vector<uint32_t> results)
    : inputs_(inputs), results_(std::move(results)), last_uses_(inputs + steps.size()) {
  for (ScalarStep step : steps) {
    // Unused operands repeat the first, so that Evaluate can look up all three.
    std::fill(step.operands.begin() + OperandCount(step.function.op), step.operands.end(), step.operands[0]);
    for (const uint32_t operand : step.operands) last_uses_[operand] = static_cast<uint32_t>(values());
    cycles_ += CyclesOf(step.function.op);
    steps_.push_back({step});
  }
  for (uint32_t result = 0; result < results_.size(); ++result) {
    Step& step = steps_[results_[result] - inputs_];
    step.is_result = true;
    step.place = result;
  }

  std::vector<uint32_t> vacant;
  for (size_t value = inputs_; value < values(); ++value) {
    Step& step = steps_[value - inputs_];
    for (const uint32_t operand : step.scalar.operands) {
      if (operand < inputs_ || last_uses_[operand] != value || steps_[operand - inputs_].is_result) continue;
      vacant.push_back(steps_[operand - inputs_].place);
      last_uses_[operand] = 0;  // It may be the next operand too.
    }
    if (step.is_result) continue;
    if (vacant.empty()) vacant.push_back(buffers_++);
    step.place = vacant.back();
    vacant.pop_back();
  }
}

void Expression::Evaluate(const ScalarKernels& kernels, OperandBlock* values, const ResultBlock* results,
                          float* buffers, int64_t rows, int64_t columns) const {
  const int64_t tile = RoundUp(rows * columns, kBufferAlignment);
  const auto is_one_run = [=](const OperandBlock& x) { return x.row_stride == x.step * columns; };
  OperandBlock* next = values + inputs_;
  for (const auto& [scalar, is_result, place] : steps_) {
    const auto &a = values[scalar.operands[0]], &b = values[scalar.operands[1]], &c = values[scalar.operands[2]];
    const ResultBlock y = is_result ? results[place] : ResultBlock{buffers + place * tile, columns};
    const bool one_run = rows > 1 && y.row_stride == columns && is_one_run(a) && is_one_run(b) && is_one_run(c);
    kernels.apply(scalar.function, a, b, c, y, one_run ? 1 : rows, one_run ? rows * columns : columns);
    *next++ = {y.data, y.row_stride, 1};
  }
}

ExpressionBuilder::Term ExpressionBuilder::Apply(const ScalarFunction& function, Term a, Term b, Term c) {
  steps_.push_back({function, {a, b, c}});
  return static_cast<Term>(steps_.size() - 1);
}

Expression ExpressionBuilder::Finish(std::vector<Term> results) {
  const auto renumber = [&](Term& term) { term = (term & kInput) != 0 ? term - kInput : term + inputs_; };
  for (ScalarStep& step : steps_) std::ranges::for_each(step.operands, renumber);
  std::ranges::for_each(results, renumber);
  return {inputs_, steps_, std::move(results)};
}

}  // namespace ortolan
