#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/threads/context.h"
#include "kernels/elementwise/expression.h"
#include "tensor/tensor.h"

namespace ortolan {

using LoopInputs = SmallVector<const Tensor*, 16>;

// The order in which a loop should visit the axes of `shape`: that in which its first or largest input lies in memory.
Shape LoopOrder(const LoopInputs& inputs, const Shape& shape);

// An Expression with the tensors of one run, which may have any type of number and any strides, and broadcast to one
// shape. The elements of that shape are numbered with its axes in a given order.
//
// Axes that are contiguous in every input are merged. A tile is then part of a row along the innermost axis, or several
// whole rows along the next. So an input with a value for each channel, or one for each row, is read where it lies.
class TiledExpression {
 public:
  // Every size of tile divides this one.
  static constexpr int64_t kLargestTile = 2048;

  // The memory for a range of one result: float32, or booleans.
  struct Output {
    void* data;
    bool boolean = false;
  };

  // The shape is not empty of elements. The expression and the inputs must outlive this object.
  TiledExpression(const Context& context, const Expression& expression, const LoopInputs& inputs, const Shape& shape,
                  const Shape& order);

  // Computes elements `first` to `first + count - 1` of each result, on that thread of a parallel loop.
  void Evaluate(int thread, int64_t first, int64_t count, std::span<const Output> outputs) const;

 private:
  struct Input {
    const std::byte* data;
    DataType type;
    bool staged = false;  // Whether each tile is first copied to a buffer.
  };

  int64_t Stride(size_t axis, size_t input) const { return strides_[axis * inputs_.size() + input]; }
  void MergeAxes(const LoopInputs& inputs, const Shape& shape, const Shape& order);
  void Stage(size_t input, const std::byte* source, int64_t rows, int64_t columns, float* to, float* spare) const;

  const Expression& expression_;
  int64_t tile_;
  Scratch<float> scratch_;
  std::vector<Tensor> copies_;  // Of inputs whose own layout does not suit.
  SmallVector<Input, 16> inputs_;
  Shape sizes_;                       // Of the merged axes, from the innermost outwards. There are at least two.
  SmallVector<int64_t, 48> strides_;  // For each of those, one for each input.
};

}  // namespace ortolan
