#pragma once

#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Reads a float32 or boolean tensor with any strides as tiles of floats, broadcast to a shape and in an order of its
// axes. Where it can, it points into the tensor.
class ElementReader {
 public:
  // Several tiles of this many floats fit in the level 1 cache together.
  static constexpr int64_t kTile = 512;

  ElementReader(const Context& context, const Tensor& tensor, const Shape& shape, std::span<const int64_t> order);

  // Gives at most kTile elements, for which it may use `buffer`.
  const float* Read(int64_t first, int64_t count, float* buffer) const;

 private:
  struct Axis {
    int64_t size, stride;
  };

  void Adopt(Tensor view);
  void Gather(int64_t first, int64_t count, float* to) const;

  Tensor tensor_;
  SmallVector<Axis> axes_;  // Merged where they are contiguous, from the innermost outwards.
  int64_t period_ = 0;      // If positive, `tensor_` holds a pattern of this length, and then a tile more of it.
};

}  // namespace ortolan
