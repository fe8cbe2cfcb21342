#pragma once

// The layer between every attention operator and the three kernels. It trusts that a shape rule has checked the sizes.

#include <optional>

#include "providers/cuda/kernels/attention.h"
#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// As on the CPU. Tensors have any strides.
struct AttentionTask {
  Tensor query, key, value;  // As [batch, heads, tokens, size]. Keys and values may be a 16-bit cache beside float32.
  Tensor mask;               // Broadcasts to the scores. Numbers are added, and false hides a key.
  std::optional<float> scale;
  float softcap = 0;
  int64_t keys_before = -1, keys_after = -1;
  int64_t offset = 0;
  Tensor offsets, key_counts;  // Each is missing, or a dense int64 for each batch entry.
  bool zero_when_all_masked = true, zero_when_nan = false;
};

// Gives the query's type, with the heads of a token side by side.
Tensor Attend(const Step& step, AttentionTask task);

// The softmax of the scores, dense and of the query's type.
Tensor AttentionWeights(const Step& step, const AttentionTask& task);

// Splits the axis of heads in two: the key heads, and the heads that share each.
Tensor InGroups(const Tensor& x, int64_t key_heads);

// Of a tensor [batch, heads, tokens, size].
Heads HeadsOf(const Tensor& tensor);

// Gives the tokens of the optional input `past` followed by those of `fresh`, and sets output `present` to that.
Tensor ExtendCache(Step& step, size_t past, const Tensor& fresh, size_t present);

// As the core's Rotation, of heads as above. The result has the heads of a token side by side.
Tensor Rotate(const Step& step, const Tensor& x, int64_t pairs, bool interleaved, const Tensor& cosines,
              const Tensor& sines);

// The rows of a table of angles at the positions [batch, tokens], as [batch, 1, tokens, columns].
Tensor AnglesAt(const Step& step, const Tensor& table, const Tensor& positions);

// The positions [batch, tokens] that count on from each of `firsts`.
Tensor PositionsFrom(const Step& step, const Tensor& firsts, int64_t tokens);

}  // namespace ortolan::cuda
