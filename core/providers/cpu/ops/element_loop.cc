#include "providers/cpu/ops/element_loop.h"

#include <algorithm>
#include <numeric>

#include "kernels/elementwise/convert.h"
#include "ops/math/elementwise.h"
#include "providers/cpu/ops/element_reader.h"

namespace ortolan {
namespace {

constexpr int64_t kTile = ElementReader::kTile;

// That of the first input which is as large as the outputs and has no gaps.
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

ElementLoop::ElementLoop(size_t inputs, std::vector<Step> steps, std::vector<Output> outputs)
    : inputs_(inputs),
      steps_(std::move(steps)),
      outputs_(std::move(outputs)),
      last_readers_(inputs_ + steps_.size(), SIZE_MAX) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    for (const size_t operand : steps_[step].operands) last_readers_[operand] = step;
  }
  std::vector<size_t> vacant;
  for (size_t value = 0; value < last_readers_.size(); ++value) {
    for (size_t earlier = 0; earlier < value && value >= inputs_; ++earlier) {
      if (last_readers_[earlier] == value - inputs_) vacant.push_back(buffers_[earlier]);
    }
    if (vacant.empty()) vacant.push_back(buffer_count_++);
    buffers_.push_back(vacant.back());
    vacant.pop_back();
  }
}

void ElementLoop::Infer(Shapes& io) const {
  InferBroadcast(io);
  for (size_t output = 0; output < outputs_.size(); ++output) io.Out(output) = {outputs_[output].type, io.Out(0).shape};
}

// Takes the place of an input that no later step reads, if it can.
Tensor ElementLoop::MakeOutput(Call& call, size_t output, const Shape& order) const {
  for (size_t input = 0; input < inputs_; ++input) {
    if (last_readers_[input] > outputs_[output].step || call.In(input).shape() != call.OutShape(output) ||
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
  std::vector<Tensor> results(steps_.size());
  for (size_t output = 0; output < outputs_.size(); ++output) {
    results[outputs_[output].step] = MakeOutput(call, output, order);
  }
  std::vector<ElementReader> readers;
  readers.reserve(inputs_);
  for (size_t input = 0; input < inputs_; ++input)
    readers.emplace_back(context, call.In(input), call.OutShape(0), order);

  const int64_t size = ElementCount(call.OutShape(0));
  const Scratch<float> buffers(context, buffer_count_ * kTile, context.threads());
  const Scratch<const float*> tiles(context, std::ssize(buffers_), context.threads());
  const auto& math = Kernels<VectorMath>();
  const auto apply_logic = Kernels<LogicKernels>().apply;
  context.ParallelFor(CeilDivide(size, kTile), 0.2 * kTile * static_cast<double>(buffers_.size()), [&](Chunk chunk) {
    const float** values = tiles.data(chunk.thread);
    const auto buffer_of = [&](size_t value) { return buffers.data(chunk.thread) + buffers_[value] * kTile; };
    for (int64_t first = chunk.begin * kTile; first < chunk.end * kTile; first += kTile) {
      const int64_t count = std::min(kTile, size - first);
      for (size_t input = 0; input < inputs_; ++input)
        values[input] = readers[input].Read(first, count, buffer_of(input));
      for (size_t index = 0; index < steps_.size(); ++index) {
        const auto& [function, operands] = steps_[index];
        Tensor& result = results[index];
        const float *a = values[operands[0]], *b = values[operands[1]];
        float* y = result.type() == DataType::kFloat32 ? result.data<float>() + first : buffer_of(inputs_ + index);
        if (const auto* arithmetic = std::get_if<Arithmetic>(&function)) {
          math.combine(*arithmetic, a, 1, b, 1, y, count);
        } else if (const auto* logic = std::get_if<Logic>(&function)) {
          apply_logic(*logic, a, b, values[operands[2]], y, count);
        } else if (const auto* activation = std::get_if<Activation>(&function)) {
          math.activate(*activation, a, y, count);
        } else {
          std::get<Unary>(function).Apply(a, y, count);
        }
        if (result.type() == DataType::kBool) {
          ConvertRun(DataType::kFloat32, y, DataType::kBool, result.raw() + first, count);
        }
        values[inputs_ + index] = y;
      }
    }
  });
}

}  // namespace ortolan
