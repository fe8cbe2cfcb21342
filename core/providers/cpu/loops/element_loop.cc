#include "providers/cpu/loops/element_loop.h"

#include <algorithm>

#include "ops/math/elementwise.h"

namespace ortolan {

LoopInputs FirstInputs(const Call& call, size_t count) {
  LoopInputs inputs;
  for (size_t input = 0; input < count; ++input) inputs.push_back(&call.In(input));
  return inputs;
}

Tensor MakeLoopOutput(Call& call, size_t output, const Expression& expression, size_t result, const Shape& order) {
  const bool row_major = std::ranges::is_sorted(order);
  for (size_t input = 0; input < expression.inputs(); ++input) {
    const Tensor& x = call.In(input);
    if (!expression.MayOverwrite(input, result) || x.shape() != call.OutShape(output)) continue;
    if (row_major ? !x.dense() : !x.Permuted(order).dense()) continue;
    if (Tensor reused = call.OutInPlace(output, input)) return reused;
  }
  return row_major ? call.Out(output) : call.OutInOrder(output, order);
}

TiledExpression::Output OutputFrom(Tensor& output, int64_t first) {
  return {output.raw() + first * SizeOf(output.type()), output.type() == DataType::kBool};
}

void ElementLoop::Infer(Shapes& io) const {
  for (size_t output = 0; output < types.size(); ++output) io.Out(output).type = types[output];
  InferBroadcast(io);
  for (size_t output = 1; output < types.size(); ++output) io.Out(output).shape = io.Out(0).shape;
}

void ElementLoop::Run(Call& call) const {
  constexpr int64_t kTile = TiledExpression::kLargestTile;
  const LoopInputs inputs = FirstInputs(call, expression.inputs());
  const Shape &shape = call.OutShape(0), order = LoopOrder(inputs, shape);
  SmallVector<Tensor, 2> outputs;
  for (size_t i = 0; i < types.size(); ++i) outputs.push_back(MakeLoopOutput(call, i, expression, i, order));
  const TiledExpression tiled(call.context(), expression, inputs, shape, order);
  const int64_t size = outputs[0].size();
  const double cycles = expression.cycles() + 0.2 * static_cast<double>(inputs.size());
  call.context().ParallelFor(CeilDivide(size, kTile), cycles * kTile, [&](Chunk chunk) {
    const int64_t first = chunk.begin * kTile;
    SmallVector<TiledExpression::Output> parts;
    for (Tensor& output : outputs) parts.push_back(OutputFrom(output, first));
    tiled.Evaluate(chunk.thread, first, std::min(size, chunk.end * kTile) - first, parts);
  });
}

void ReduceLoop::Infer(Shapes& io) const {
  io.Out(0).type = DataType::kFloat32;
  InferBroadcast(io);
  io.Out(0).shape = reduce.Without(*io.Out(0).shape, axes);
}

void ReduceLoop::Run(Call& call) const {
  const Context& context = call.context();
  const LoopInputs inputs = FirstInputs(call, expression.inputs());
  Shape shape;
  for (const Tensor* input : inputs) {
    while (std::ssize(shape) < input->rank()) shape.insert(shape.begin(), 1);
    int64_t* size = shape.end() - input->rank();
    for (const int64_t own : input->shape()) *size = *size == 1 ? own : *size, ++size;
  }
  const Reduction reduction = {reduce.fold, reduce.finish, DataType::kFloat32, DataType::kFloat32};
  Tensor y;
  if (ElementCount(shape) == 0) {
    y = Reduced(context, call.Temporary(DataType::kFloat32, shape), axes, reduction);
  } else {
    const Shape order = LoopOrder(inputs, shape);
    const TiledExpression tiled(context, expression, inputs, shape, order);
    const auto compute = [&](int thread, int64_t first, int64_t count, float* to) {
      const TiledExpression::Output output = {to};
      tiled.Evaluate(thread, first, count, {&output, 1});
    };
    y = Reduced(context, ComputedElements{shape, order, expression.cycles(), compute}, axes, reduction);
  }
  call.Set(0, y.ViewAs(call.OutShape(0)));
}

}  // namespace ortolan
