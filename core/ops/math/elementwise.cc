#include "ops/math/elementwise.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace ortolan {
namespace {

// The order of `rank` axes in which a tensor that is broadcast to them lies in memory. Repeated axes keep their places.
Shape MemoryOrder(const Tensor& tensor, int64_t rank) {
  const int64_t added = rank - tensor.rank();
  const auto stride = [&](int64_t axis) {
    return axis < added || tensor.shape()[axis - added] == 1 ? 0 : std::abs(tensor.strides()[axis - added]);
  };
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < rank; ++i) {
    for (int64_t j = i + 1; j < rank && stride(order[i]) != 0; ++j) {
      if (stride(order[j]) > stride(order[i])) std::swap(order[i], order[j]);
    }
  }
  return order;
}

// A symbolic expression is assumed not to overflow an int64, but it might overflow an int32.
bool Fits(const Dim& element, DataType type) {
  return type != DataType::kInt32 || (element.known() && element.value() == static_cast<int32_t>(element.value()));
}

}  // namespace

Tensor ElementwiseOutput(Call& call, size_t inputs) {
  const Tensor* largest = &call.In(0);
  for (size_t input = 0; input < inputs; ++input) {
    if (Tensor output = call.OutInPlace(0, input)) return output;
    if (call.In(input).size() > largest->size()) largest = &call.In(input);
  }
  if (largest->dense()) return call.Out(0);
  return call.OutInOrder(0, MemoryOrder(*largest, std::ssize(call.OutShape(0))));
}

void MapElements(Call& call, const LoopSignature& signature, StretchBody body) {
  const size_t count = std::ranges::find(signature.inputs, DataType::kUnknown) - signature.inputs.begin();
  Operands inputs{};
  for (size_t input = 0; input < count; ++input) inputs[input] = &call.In(input);
  Tensor output = ElementwiseOutput(call, count);
  MapElements(call.context(), inputs, output, signature, body);
}

DataType ComputedAs(DataType type) {
  if (IsNarrowFloat(type)) return DataType::kFloat32;
  if (SizeOf(type) < 4) return DataType::kInt32;
  return type == DataType::kUint32 ? DataType::kInt64 : type;
}

DataType Numbers(DataType type) {
  Require(IsNumber(type), "needs numbers, got {}", type);
  return type;
}

DataType Floats(DataType type) {
  Require(IsFloat(type), "needs floating-point numbers, got {}", type);
  return type;
}

DataType Integers(DataType type) {
  Require(IsInteger(type), "needs integers, got {}", type);
  return type;
}

DataType Booleans(DataType type) {
  Require(type == DataType::kBool, "needs booleans, got {}", type);
  return type;
}

void InferBroadcast(Shapes& io) {
  Dims shape = io.Shape(0);
  for (size_t input = 1; input < io.InputCount(); ++input) shape = Broadcast(shape, io.Shape(input));
  io.Out(0).shape = std::move(shape);
}

void PropagateElements(Shapes& io, FunctionRef<std::optional<Dim>(std::span<const Dim>)> element) {
  const ValueInfo& output = io.Out(0);
  const bool followed =
      output.type == DataType::kInt64 || output.type == DataType::kInt32 || output.type == DataType::kBool;
  const std::optional<Shape> shape = output.shape ? ToShape(*output.shape) : std::nullopt;
  if (!followed || !shape || ElementCount(*shape) > Shapes::kMaxContents) return;

  std::vector<Dims> arguments(ElementCount(*shape));
  for (size_t input = 0; input < io.InputCount(); ++input) {
    const std::optional<Shape> own_shape = ToShape(io.Shape(input));
    if (!io.HasContents(input) || !own_shape || io.Type(input) == DataType::kUint64) return;
    const Dims contents = io.Contents(input);
    Shape places(contents.size());
    std::iota(places.begin(), places.end(), 0);
    const Tensor spread = Dense(Context(), Tensor::Vector(places).ViewAs(*own_shape).BroadcastTo(*shape));
    for (size_t i = 0; i < arguments.size(); ++i) arguments[i].push_back(contents[spread.data<int64_t>()[i]]);
  }

  Dims contents;
  try {
    for (const Dims& each : arguments) {
      const std::optional<Dim> result = element(each);
      if (!result || !Fits(*result, output.type)) return;
      contents.push_back(*result);
    }
  } catch (const Error&) {
    return;  // A Dim throws on overflow, whereas a run wraps around.
  }
  io.SetContents(0, std::move(contents));
}

bool LowerAxisBroadcast(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  if (patch.opset() >= 7 || !attributes.Flag("broadcast") || !attributes.Has("axis")) return false;
  const std::optional<int64_t> rank = patch.In(0).rank(), own_rank = patch.In(1).rank();
  Require(rank && own_rank, "cannot broadcast along an axis unless the ranks of both inputs are known");
  Shape trailing;
  for (int64_t axis = *own_rank; axis < *rank - NormalizeAxis(attributes.Int("axis"), *rank); ++axis) {
    trailing.push_back(axis);
  }
  if (trailing.empty()) return false;
  return patch.Upgrade({patch.In(0), patch.Op("Unsqueeze", {patch.In(1), patch.Ints(trailing)})}, {});
}

}  // namespace ortolan
