#pragma once

// Attention as a recurrence: each head keeps a matrix, its state, that maps keys to values. LinearAttentionStep has the
// formula. This is the layer between the operators and the kernel, and trusts that a shape rule has checked the sizes.

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "kernels/attention/linear_attention_kernels.h"
#include "ortolan/function_ref.h"
#include "tensor/tensor.h"

namespace ortolan {

// The attribute update_rule.
struct UpdateRule {
  bool gated;  // The state decays.
  bool delta;  // What the state already gives for a key is taken off its value.

  explicit UpdateRule(const Attributes& attributes);
};

// The tokens of all sequences stand one after another. Tensors are float32, and dense in all but their first axis.
struct LinearAttentionTask {
  // [tokens, heads, size]. There is a state for each head of the value. Where another input has fewer heads, each
  // serves that many consecutive states, and where the query has more, that many consecutive heads read each state.
  Tensor query, key, value;
  Tensor decay;                     // Logarithms, as [tokens, states, 1 or key size]; or no tensor.
  Tensor rate;                      // [tokens, 1 or states, 1], or no tensor.
  std::span<const int64_t> starts;  // The first token of each sequence, and then the number of tokens.
  float scale = 0;                  // 0 stands for 1 / sqrt(key size).
  Tensor states;                    // [sequences, states, key size, value size], dense, and updated in place.
  Tensor output;                    // [tokens, the larger of query heads and states, value size], dense.
};

// Is called after each step, on any thread.
using StepVisitor = FunctionRef<void(int64_t sequence, int64_t token, int64_t head, const LinearAttentionStep& step)>;

void AttendLinearly(const Context& context, LinearAttentionTask& task, StepVisitor visit);

}  // namespace ortolan
