#include "ops/common/tensors.h"

#include <cstddef>
#include <string>

#include "base/error.h"
#include "kernels/elementwise/convert.h"
#include "kernels/elementwise/copy.h"
#include "ops/common/strings.h"

namespace ortolan {
namespace {

void CopyStrings(const Context& context, const Tensor& source, Tensor& destination) {
  const auto* from = source.data<std::string>();
  auto* to = destination.data<std::string>();
  context.ParallelFor(source.size(), 50, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      int64_t rest = i, read = 0, write = 0;
      for (int64_t axis = source.rank(); axis-- > 0; rest /= source.shape()[axis]) {
        const int64_t index = rest % source.shape()[axis];
        read += index * source.strides()[axis];
        write += index * destination.strides()[axis];
      }
      AssignString(context, to[write], from[read]);
    }
  });
}

}  // namespace

void Copy(const Context& context, const Tensor& source, Tensor destination) {
  Require(source.type() == destination.type(), "needs elements of type {}, got {}", destination.type(), source);
  if (source.shape() != destination.shape()) return Copy(context, source.BroadcastTo(destination.shape()), destination);
  if (destination.size() == 0) return;
  if (source.type() == DataType::kString) return CopyStrings(context, source, destination);
  CopyStrided(context, {SizeOf(source.type()), source.shape(), source.raw(), source.strides(), destination.raw(),
                        destination.strides()});
}

void Zero(const Context& context, Tensor destination) {
  alignas(16) static constexpr std::byte kZeros[16] = {};
  const DataType type = destination.type();
  Copy(context, type == DataType::kString ? Tensor(type, {}) : Tensor::Borrow(type, {}, kZeros, nullptr),
       std::move(destination));
}

Tensor Dense(const Context& context, const Tensor& tensor) {
  if (tensor.dense()) return tensor;
  Tensor dense(tensor.type(), tensor.shape(), context.memory());
  Copy(context, tensor, dense);
  return dense;
}

Tensor DenseInOrder(const Context& context, const Tensor& tensor, std::span<const int64_t> order) {
  return Dense(context, tensor.Permuted(order)).Strided(tensor.shape(), DenseStrides(tensor.shape(), order));
}

Tensor Reshaped(const Context& context, const Tensor& tensor, const Shape& shape) {
  if (Tensor view = tensor.ViewAs(shape)) return view;
  return Dense(context, tensor).ViewAs(shape);
}

Tensor Converted(const Context& context, const Tensor& tensor, DataType type, Rounding rounding) {
  if (tensor.type() == type) return tensor;
  const std::optional<Shape> order = tensor.DenseOrder();
  if (!order) return Converted(context, Dense(context, tensor), type, rounding);
  Tensor converted(type, tensor.shape(), *order, context.memory());
  ConvertInto(context, tensor, converted, rounding);
  return converted;
}

void ConvertInto(const Context& context, const Tensor& source, Tensor destination, Rounding rounding) {
  const DataType from = source.type(), to = destination.type();
  const auto is_slow = [](DataType type) { return IsFloat(type) && SizeOf(type) == 1; };
  context.ParallelFor(source.size(), is_slow(from) || is_slow(to) ? 40 : 1, [&](Chunk chunk) {
    ConvertRun(from, source.raw() + chunk.begin * SizeOf(from), to, destination.raw() + chunk.begin * SizeOf(to),
               chunk.size(), rounding);
  });
}

Shape ChannelsLast(int64_t rank) {
  Shape order = {0};
  for (int64_t axis = 2; axis < rank; ++axis) order.push_back(axis);
  order.push_back(1);
  return order;
}

}  // namespace ortolan
