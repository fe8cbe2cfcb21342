#pragma once

#include "kernels/attention/attention.h"
#include "kernels/training/dropout_kernels.h"

// Attention whose weights go through dropout, and its gradients. Neither keeps the scores: the backward pass computes
// them again from the query and the key, a block of whole rows at a time.
//
// They ignore an AttentionProblem's cap, offsets, key counts and every bound but `keys_after`. The columns of the
// mask have a stride of 0 or 1, and a query that sees no key gives zeros. For dropout, the weights are a matrix with a
// row for each of [batch, heads, queries].
namespace ortolan {

void AttendWithDropout(const Context& context, const AttentionProblem& problem, const DropoutDraw& dropout,
                       Isa isa = ActiveIsa());

struct AttentionGradients {
  Heads<const float> output;       // Given, with any strides.
  Heads<float> query, key, value;  // With dense columns. The last two have a head for each head of the query.
  Heads<float> scores;             // With dense columns, or null.
};

// Does not use the problem's `output`.
void DifferentiateAttention(const Context& context, const AttentionProblem& problem, const DropoutDraw& dropout,
                            const AttentionGradients& gradients, Isa isa = ActiveIsa());

}  // namespace ortolan
