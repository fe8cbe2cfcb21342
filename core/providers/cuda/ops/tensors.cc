#include "providers/cuda/ops/tensors.h"

#include <cstring>
#include <ranges>

#include "base/error.h"
#include "graph/dim.h"
#include "ops/shape/layout.h"
#include "providers/cuda/kernels/indexing.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

// The inputs of a map and then its output, all of one shape. What is missing, or is an argument, is no tensor.
using Arrays = std::array<Tensor, MapProblem::kInputs + 1>;

MapProblem::Operand& OperandOf(MapProblem& problem, size_t array) {
  return array < MapProblem::kInputs ? problem.inputs[array] : problem.output;
}

// Lists the axes as the output has them in memory, and joins neighbours. Returns false if too many are left.
bool SetAxes(MapProblem& problem, const Arrays& arrays, const Shape& order) {
  for (const int64_t axis : order | std::views::reverse) {
    const int64_t size = arrays.back().dim(axis);
    if (size == 1) continue;
    const int last = problem.rank - 1;
    bool joins = last >= 0;
    for (size_t i = 0; i < arrays.size() && joins; ++i) {
      joins = !arrays[i] || arrays[i].stride(axis) == OperandOf(problem, i).strides[last] * problem.sizes[last];
    }
    if (joins) {
      problem.sizes[last] *= size;
      continue;
    }
    if (problem.rank == MapProblem::kMostAxes) return false;
    for (size_t i = 0; i < arrays.size(); ++i) {
      OperandOf(problem, i).strides[problem.rank] = arrays[i] ? arrays[i].stride(axis) : 0;
    }
    problem.sizes[problem.rank++] = size;
  }
  return true;
}

void PackIfPossible(MapProblem& problem, const Arrays& arrays) {
  if (problem.rank == 0 || problem.sizes[0] % kPack != 0) return;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::span<const int64_t> strides = OperandOf(problem, i).strides;
    if (strides[0] == 0) continue;
    const auto splits_packs = [](int64_t stride) { return stride % kPack != 0; };
    if (strides[0] != 1 || !Aligned(arrays[i], kPack) || std::ranges::any_of(strides.subspan(1), splits_packs)) return;
  }
  problem.packed = true;
  problem.sizes[0] /= kPack;
  for (size_t i = 0; i < arrays.size(); ++i) OperandOf(problem, i).strides[0] *= kPack;
}

void StartMap(Stream& stream, const MapProblem& settings, Arrays arrays) {
  MapProblem problem = settings;
  const Shape order = MemoryOrder(arrays.back());
  if (SetAxes(problem, arrays, order)) {
    for (size_t i = 0; i < arrays.size(); ++i) OperandOf(problem, i).data = arrays[i] ? arrays[i].raw() : nullptr;
    PackIfPossible(problem, arrays);
    return stream.Start(problem);
  }
  for (int64_t index = 0; index < arrays.back().dim(order[0]); ++index) {
    Arrays slices = arrays;
    for (Tensor& slice : slices) slice = slice ? Selected(slice, order[0], index) : slice;
    StartMap(stream, settings, std::move(slices));
  }
}

}  // namespace

void MapInto(Stream& stream, MapProblem problem, Operands inputs, Tensor y) {
  if (y.size() == 0) return;
  problem.from = inputs.front().type();
  problem.to = y.type();
  Arrays arrays;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    if (inputs[i].device() != nullptr) {
      arrays[i] = inputs[i].BroadcastTo(y.shape());
    } else if (inputs[i].size() == 1) {
      std::memcpy(&problem.inputs[i].bits, inputs[i].raw(), inputs[i].bytes());
    } else {
      Fail(ErrorCode::kFail, "internal error: {} is not on the device", inputs[i]);
    }
  }
  arrays.back() = std::move(y);
  StartMap(stream, problem, std::move(arrays));
}

Tensor Map(Stream& stream, ScalarOp op, std::initializer_list<Tensor> inputs) {
  Dims shape;
  for (const Tensor& input : inputs) shape = Broadcast(shape, ToDims(input.shape()));
  Tensor y(GivesBoolean(op) ? DataType::kBool : inputs.begin()->type(), *ToShape(shape), stream.arena());
  MapInto(stream, {{op}}, inputs, y);
  return y;
}

void Copy(Stream& stream, const Tensor& source, Tensor destination) {
  MapInto(stream, {}, {source}, std::move(destination));
}

void Fill(Stream& stream, double value, Tensor destination) {
  Copy(stream, ScalarOfType(destination.type(), value), destination);
}

Tensor Dense(Stream& stream, const Tensor& tensor) {
  if (tensor.dense() && tensor.device() != nullptr) return tensor;
  Tensor dense(tensor.type(), tensor.shape(), stream.arena());
  Copy(stream, tensor, dense);
  return dense;
}

Tensor DenseInOrder(Stream& stream, const Tensor& tensor, std::span<const int64_t> order) {
  return Dense(stream, tensor.Permuted(order)).Strided(tensor.shape(), DenseStrides(tensor.shape(), order));
}

Tensor Reshaped(Stream& stream, const Tensor& tensor, const Shape& shape) {
  if (Tensor view = tensor.ViewAs(shape)) return view;
  return Dense(stream, tensor).ViewAs(shape);
}

Tensor Converted(Stream& stream, const Tensor& tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  Tensor converted(type, tensor.shape(), MemoryOrder(tensor), stream.arena());
  Copy(stream, tensor, converted);
  return converted;
}

Tensor CountTo(Stream& stream, int64_t count) {
  Tensor numbers(DataType::kInt64, {count}, stream.arena());
  stream.Start(RangeProblem{.type = numbers.type(), .y = numbers.raw(), .count = count, .integer_delta = 1});
  return numbers;
}

bool Aligned(const Tensor& tensor, int64_t count) {
  return reinterpret_cast<uintptr_t>(tensor.raw()) % (count * SizeOf(tensor.type())) == 0;
}

bool LiesInPacks(const Tensor& tensor, int64_t axis, int64_t count) {
  for (int64_t other = 0; other < tensor.rank(); ++other) {
    if (other != axis && tensor.dim(other) > 1 && tensor.stride(other) % count != 0) return false;
  }
  return tensor.stride(axis) == 1 && tensor.dim(axis) % count == 0 && Aligned(tensor, count);
}

}  // namespace ortolan::cuda
