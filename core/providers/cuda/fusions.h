#pragma once

// The fusions that only this provider can run. A region holds nothing but nodes that it has claimed.

#include <string_view>

#include "kernels/elementwise/scalar_op.h"
#include "passes/engine/sweep.h"

namespace ortolan::cuda {

// activation(a + b + c), in one pass over memory. With a product before it, that is a bias, a residual and a ReLU.
inline constexpr std::string_view kActivatedSum = "cuda:ActivatedSum";
// A depthwise Conv, whose kernel applies the activation itself.
inline constexpr std::string_view kActivatedConv = "cuda:ActivatedConv";
// ortolan:Linear in float32, but with weights that stay in 16 bits.
inline constexpr std::string_view kNarrowLinear = "cuda:NarrowLinear";
// MultiHeadAttention with two more inputs: the buffers that its pasts are the start of. It gives those, updated.
inline constexpr std::string_view kBufferedAttention = "cuda:BufferedAttention";

// What such a node's attributes say, which are those of ortolan:Gate.
ScalarFunction ActivationIn(const Attributes& attributes);

void AddFusedOperators(Registry& registry);
Rules DeviceRules();
// This fusion is needed for correctness: without it, a past and a present could not share a buffer.
void FuseBufferedAttention(Graph& graph);

}  // namespace ortolan::cuda
