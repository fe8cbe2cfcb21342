#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Points laid out for measuring many distances to them.
class Points {
 public:
  // Takes float32 or float64 [count, features].
  Points(const Context& context, const Tensor& points, Allocator& memory);

  // From the dense [rows, features] to the dense [rows, count], of the same type.
  void SquaredDistances(const Context& context, const Tensor& x, void* y) const;

 private:
  int64_t count_;
  Tensor transposed_;
};

}  // namespace ortolan
