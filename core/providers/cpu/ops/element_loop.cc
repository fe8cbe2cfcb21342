#include "providers/cpu/ops/element_loop.h"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/convert.h"
#include "ops/math/elementwise.h"
#include "providers/cpu/ops/element_reader.h"

namespace ortolan {
namespace {

constexpr int64_t kTile = ElementReader::kTile;

// The order in which the loop visits the axes: the memory order of the first dense input of the outputs' shape.
Shape LoopOrder(const Call& call) {
  const Shape& shape = call.OutShape(0);
  for (size_t input = 0; input < call.InputCount(); ++input) {
    if (call.In(input).shape() != shape) continue;
    if (const std::optional<Shape> order = call.In(input).DenseOrder()) return *order;
  }
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

void ElementLoop::Infer(Shapes& io) const {
  InferBroadcast(io);
  for (size_t output = 0; output < types_.size(); ++output) io.Out(output) = {types_[output], io.Out(0).shape};
}

// Reuses the memory of an input that no later step reads, if it can.
Tensor ElementLoop::MakeOutput(Call& call, size_t output, const Shape& order) const {
  for (size_t input = 0; input < expression_.inputs(); ++input) {
    if (expression_.LastUse(input) > results_[output] || call.In(input).shape() != call.OutShape(output) ||
        !call.In(input).Permuted(order).dense()) {
      continue;
    }
    if (Tensor reused = call.OutInPlace(output, input)) return reused;
  }
  return call.OutInOrder(output, order);
}

void ElementLoop::Run(Call& call) const {
  const Context& context = call.context();
  const Shape order = LoopOrder(call);
  std::vector<Tensor> outputs;
  for (size_t output = 0; output < types_.size(); ++output) outputs.push_back(MakeOutput(call, output, order));
  std::vector<ElementReader> readers;
  readers.reserve(expression_.inputs());
  for (size_t input = 0; input < expression_.inputs(); ++input) {
    readers.emplace_back(context, call.In(input), call.OutShape(0), order);
  }

  const int64_t size = ElementCount(call.OutShape(0)), values = static_cast<int64_t>(expression_.values());
  const Scratch<float> buffers(context, static_cast<int64_t>(expression_.buffers()) * kTile, context.threads());
  const Scratch<float*> addresses(context, values, context.threads());
  context.ParallelFor(CeilDivide(size, kTile), 0.2 * kTile * static_cast<double>(values), [&](Chunk chunk) {
    const auto buffer_of = [&](size_t value) {
      return buffers.data(chunk.thread) + expression_.BufferOf(value) * kTile;
    };
    float** tiles = addresses.data(chunk.thread);
    for (int64_t value = 0; value < values; ++value) tiles[value] = buffer_of(value);
    for (int64_t first = chunk.begin * kTile; first < chunk.end * kTile; first += kTile) {
      const int64_t count = std::min(kTile, size - first);
      for (size_t input = 0; input < readers.size(); ++input) {
        tiles[input] = const_cast<float*>(readers[input].Read(first, count, buffer_of(input)));
      }
      // Floats are computed in their outputs. Booleans are computed in buffers and then converted.
      for (size_t output = 0; output < outputs.size(); ++output) {
        if (types_[output] == DataType::kFloat32) tiles[results_[output]] = outputs[output].data<float>() + first;
      }
      expression_.Evaluate(tiles, count);
      for (size_t output = 0; output < outputs.size(); ++output) {
        if (types_[output] != DataType::kBool) continue;
        ConvertRun(DataType::kFloat32, tiles[results_[output]], DataType::kBool, outputs[output].raw() + first, count);
      }
    }
  });
}

}  // namespace ortolan
