#pragma once

#include <cstdint>
#include <string_view>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "graph/shapes.h"
#include "tensor/tensor.h"

namespace ortolan {

// How GroupQueryAttention keeps keys or values [batch, heads, tokens, size]: as they are, or quantised.
class CacheCoding {
 public:
  CacheCoding(const Attributes& attributes, std::string_view mode_attribute);

  bool quantized() const { return mode_ != Mode::kNone; }

  // Checks the past and the scale that go with `fresh` floats, and gives the shape that those are kept in.
  Dims Kept(const Shapes& io, size_t past, size_t scale, DataType type, Dims fresh) const;

  Tensor Encode(const Context& context, const Tensor& x, const Tensor& scale, DataType kept) const;
  Tensor Decode(const Context& context, const Tensor& kept, const Tensor& scale) const;

 private:
  enum class Mode : uint8_t { kNone, kPerTensor, kPerChannel };

  Mode mode_;
  bool nibbles_;  // Two to a byte, the first in the low bits, and each 8 above its value.
};

}  // namespace ortolan
