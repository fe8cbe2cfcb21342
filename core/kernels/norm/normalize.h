#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"

namespace ortolan {

// Over the middle axis of a dense [outer, length, inner] array. `y` may be `x`.
struct SoftmaxProblem {
  const float* x;
  float* y;
  int64_t outer, length, inner;
  bool logarithm = false;
};

void Softmax(const Context& context, const SoftmaxProblem& problem, Isa isa = ActiveIsa());

// Layer norm over the rows of a dense matrix, or RMS norm when not `centered`. `y` may be `x`.
struct RowNormProblem {
  const float* x;
  float* y;
  int64_t rows, columns;
  float epsilon;
  bool centered = true;
  const float* scale = nullptr;        // One for each column, or null.
  const float* bias = nullptr;         // The same.
  float* mean = nullptr;               // Receives one for each row, or null.
  float* inverse_deviation = nullptr;  // The same.
};

void NormalizeRows(const Context& context, const RowNormProblem& problem, Isa isa = ActiveIsa());

}  // namespace ortolan
