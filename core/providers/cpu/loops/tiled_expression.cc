#include "providers/cpu/loops/tiled_expression.h"

#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/copy_kernels.h"
#include "ops/common/tensors.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// A step spends some 4 cycles on each row. So shorter rows than this are laid end to end in a buffer.
constexpr int64_t kShortRow = 8;
// That is free for an input which is the same in each row, because the buffer then serves for many tiles.
constexpr int64_t kShortRepeatedRow = 128;
// A tile costs some 30 cycles for each step, whatever its size.
constexpr int64_t kSmallestTile = 64;
constexpr int64_t kLeastFullTile = 512;
// An element of any number fits in two floats.
constexpr int64_t kSpareTiles = 2;

// The stride of a tensor along an axis of a shape of that rank, to which it is broadcast.
int64_t StrideAlong(const Tensor& tensor, int64_t axis, int64_t rank) {
  axis -= rank - tensor.rank();
  return axis < 0 || tensor.shape()[axis] == 1 ? 0 : tensor.strides()[axis];
}

// As large as leaves half of the level 1 cache to the inputs and results that stream through it.
int64_t TileFor(const Expression& expression) {
  const size_t live = expression.buffers() + expression.results();
  return live <= 2 ? TiledExpression::kLargestTile : live <= 4 ? 2 * kLeastFullTile : kLeastFullTile;
}

// A thread's scratch has a tile for each buffer of the expression, for each input and for each result, and spare ones.
int64_t ScratchTiles(const Expression& expression) {
  return static_cast<int64_t>(expression.buffers() + expression.inputs() + expression.results()) + kSpareTiles;
}

}  // namespace

Shape LoopOrder(const LoopInputs& inputs, const Shape& shape) {
  const Tensor* largest = inputs[0];
  for (const Tensor* input : inputs) {
    if (input->shape() == shape) {
      if (std::optional<Shape> order = input->DenseOrder()) return *std::move(order);
    }
    if (input->size() > largest->size()) largest = input;
  }
  return MemoryOrder(largest->BroadcastTo(shape));
}

TiledExpression::TiledExpression(const Context& context, const Expression& expression, const LoopInputs& inputs,
                                 const Shape& shape, const Shape& order)
    : expression_(expression),
      tile_(std::min(TileFor(expression), RoundUp(ElementCount(shape), Expression::kBufferAlignment))),
      scratch_(context, ScratchTiles(expression) * tile_, context.threads()),
      inputs_(inputs.size()) {
  MergeAxes(inputs, shape, order);

  // Tiles cannot cross the third axis. Where that leaves them tiny, and where an input lies across the rows, a blocked
  // copy of the whole input is quicker than a gather for each tile.
  const bool tiny_tiles = sizes_.size() > 2 && sizes_[0] * sizes_[1] < kSmallestTile;
  LoopInputs suited = inputs;
  for (size_t input = 0; input < inputs.size() && tile_ >= kLeastFullTile; ++input) {
    const Tensor& x = *inputs[input];
    const bool across = Stride(0, input) != 0 && Stride(0, input) != 1;
    if (x.size() == 1 || (!tiny_tiles && !across)) continue;
    Shape own = shape;
    for (int64_t axis = 0; axis < std::ssize(shape) && !tiny_tiles; ++axis) {
      const int64_t from_end = std::ssize(shape) - axis;
      own[axis] = from_end > x.rank() ? 1 : x.dim(-from_end);
    }
    copies_.reserve(inputs.size());
    suited[input] = &copies_.emplace_back(DenseInOrder(context, x.BroadcastTo(own), order));
  }
  if (!copies_.empty()) MergeAxes(suited, shape, order);

  for (size_t input = 0; input < inputs.size(); ++input) {
    const int64_t step = Stride(0, input), row_stride = Stride(1, input);
    const bool one_run = sizes_[1] == 1 || row_stride == step * sizes_[0];
    const bool short_rows = !one_run && sizes_[0] < (row_stride == 0 && sizes_[1] > 8 ? kShortRepeatedRow : kShortRow);
    const DataType type = suited[input]->type();
    inputs_[input] = {suited[input]->raw(), type, type != DataType::kFloat32 || (step != 0 && step != 1) || short_rows};
  }
}

void TiledExpression::MergeAxes(const LoopInputs& inputs, const Shape& shape, const Shape& order) {
  const size_t count = inputs.size();
  sizes_.clear();
  strides_.clear();
  for (size_t place = order.size(); place-- > 0;) {
    const int64_t axis = order[place];
    if (shape[axis] == 1) continue;
    bool continues = !sizes_.empty();
    for (size_t input = 0; input < count; ++input) {
      strides_.push_back(StrideAlong(*inputs[input], axis, std::ssize(shape)));
      continues = continues && strides_.back() == Stride(sizes_.size() - 1, input) * sizes_.back();
    }
    if (continues) {
      sizes_.back() *= shape[axis];
    } else {
      sizes_.push_back(shape[axis]);
    }
    strides_.resize(sizes_.size() * count);
  }
  while (sizes_.size() < 2) sizes_.push_back(1);
  strides_.resize(sizes_.size() * count, 0);
}

// Writes a tile of an input as dense floats.
void TiledExpression::Stage(size_t input, const std::byte* source, int64_t rows, int64_t columns, float* to,
                            float* spare) const {
  const DataType type = inputs_[input].type;
  const auto size = static_cast<int64_t>(SizeOf(type));
  const bool converts = type != DataType::kFloat32;
  if (!converts || Stride(0, input) != 1 || (rows > 1 && Stride(1, input) != columns)) {
    auto* gathered = reinterpret_cast<std::byte*>(converts ? spare : to);
    Kernels<CopyKernels>().copy(
        {size, {rows, Stride(1, input) * size, columns * size}, {columns, Stride(0, input) * size, size}}, source,
        gathered);
    source = gathered;
  }
  if (converts) ConvertRun(type, source, DataType::kFloat32, to, rows * columns);
}

void TiledExpression::Evaluate(int thread, int64_t first, int64_t count, std::span<const Output> outputs) const {
  // What an input's buffer holds.
  struct Held {
    const std::byte* source;
    int64_t rows, columns;
  };
  const ScalarKernels& kernels = Kernels<ScalarKernels>();
  float* const buffers = scratch_.data(thread);
  float* const staging = buffers + expression_.buffers() * tile_;
  float* const truths = staging + inputs_.size() * tile_;
  float* const spare = truths + outputs.size() * tile_;
  SmallVector<OperandBlock, 48> values(expression_.values());
  SmallVector<ResultBlock> results(outputs.size());
  SmallVector<Held, 16> held(inputs_.size());

  Shape index(sizes_.size(), 0);
  for (int64_t axis = 0, rest = first; rest > 0; rest /= sizes_[axis++]) index[axis] = rest % sizes_[axis];
  const int64_t row = sizes_[0], most_rows = std::max<int64_t>(tile_ / row, 1);
  for (int64_t done = 0; done < count;) {
    const int64_t left = count - done, columns = std::min({row - index[0], tile_, left});
    int64_t rows = columns == row ? std::min(most_rows, sizes_[1] - index[1]) : 1;
    // Tiles that end at every 16th row start on a cache line, whatever the length of a row.
    if (constexpr int64_t kLine = 16; rows > 2 * kLine && rows == most_rows) rows -= (index[1] + rows) % kLine;
    if (rows * columns > left) rows = left / columns;

    for (size_t input = 0; input < inputs_.size(); ++input) {
      const auto& [data, type, staged] = inputs_[input];
      int64_t offset = 0;
      for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * Stride(axis, input);
      if (!staged) {
        values[input] = {reinterpret_cast<const float*>(data) + offset, Stride(1, input), Stride(0, input)};
        continue;
      }
      const std::byte* source = data + offset * static_cast<int64_t>(SizeOf(type));
      if (held[input].source != source || held[input].rows < rows || held[input].columns != columns) {
        held[input] = {source, rows, columns};
        Stage(input, source, rows, columns, staging + input * tile_, spare);
      }
      values[input] = {staging + input * tile_, columns, 1};
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      results[i] = {outputs[i].boolean ? truths + i * tile_ : static_cast<float*>(outputs[i].data) + done, columns};
    }
    expression_.Evaluate(kernels, values.data(), results.data(), buffers, rows, columns);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!outputs[i].boolean) continue;
      ConvertRun(DataType::kFloat32, results[i].data, DataType::kBool, static_cast<bool*>(outputs[i].data) + done,
                 rows * columns);
    }

    done += rows * columns;
    if ((index[0] += columns) < row) continue;
    index[0] = 0;
    index[1] += rows;
    for (size_t axis = 1; axis + 1 < index.size() && index[axis] == sizes_[axis]; ++index[++axis]) index[axis] = 0;
  }
}

}  // namespace ortolan
