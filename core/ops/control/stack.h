#pragma once

#include "base/threads/context.h"
#include "graph/value_info.h"
#include "tensor/tensor.h"

namespace ortolan {

// Collects one scan output of a loop, stacking the iterations' results along a new first axis.
class Stack {
 public:
  // `expected` is the number of items, where that is known.
  explicit Stack(const Context& context, int64_t expected = 0) : context_(context), expected_(expected) {}

  // Stores an item at an index. Indices must rise, and skipped ones hold zeros. All items have one type and shape.
  void Put(int64_t place, const Tensor& item);

  // The first `count` items. If there were none, `item` gives their type and shape, with 0 for unknown sizes.
  Tensor Finish(int64_t count, const ValueInfo& item);

 private:
  void Reserve(int64_t count);
  void ZeroUpTo(int64_t place);

  const Context& context_;
  int64_t expected_;
  DataType type_ = DataType::kUnknown;
  Shape item_shape_;
  Tensor items_;
  int64_t filled_ = 0;
};

}  // namespace ortolan
