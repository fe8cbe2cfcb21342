#pragma once

#include <cstdint>
#include <string_view>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// How GroupQueryAttention stores keys or values [batch, heads, tokens, size]: as floats, or quantised.
class CacheCoding {
 public:
  CacheCoding(const Attributes& attributes, std::string_view mode_attribute);

  bool quantized() const { return mode_ != Mode::kNone; }

  // Checks the past and the scale against new tokens of the shape `fresh`. Gives the shape in which those are stored.
  Dims Kept(const Shapes& io, size_t past, size_t scale, DataType type, Dims fresh) const;

  Tensor Encode(const Context& context, const Tensor& x, const Tensor& scale, DataType kept) const;
  Tensor Decode(const Context& context, const Tensor& kept, const Tensor& scale) const;

 private:
  enum class Mode : uint8_t { kNone, kPerTensor, kPerChannel };

  Mode mode_;
  bool nibbles_;  // Two 4-bit values in each byte, the first in the low bits, each with an offset of 8.
};

}  // namespace ortolan
