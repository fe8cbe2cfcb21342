#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// The additive mask for the key_padding_mask and the attention_bias of MultiHeadAttention, or no tensor if they change
// nothing. Either may be no tensor. `padding` has lengths, or a flag for each key, and hides by adding `hidden_score`.
Tensor MaskOfPadding(const Context& context, const Tensor& padding, const Tensor& bias, float hidden_score,
                     int64_t batch, int64_t keys);

}  // namespace ortolan
