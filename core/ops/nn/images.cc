#include "ops/nn/images.h"

#include <cstdlib>
#include <numeric>

#include "ops/common/tensors.h"

namespace ortolan {
namespace {

Wire InnerCast(Wire x, DataType to) {
  const Wire result = x.patch().Op("Cast", {x}, {{"to", to}});
  result.edge()->inner_cast = true;
  return result;
}

}  // namespace

Images Images::ChannelsLastOf(const Context& context, const Tensor& x) {
  const Shape order = ChannelsLast(x.rank());
  return {DenseInOrder(context, x, order), order, x.dim(0), x.SizeOfAxes(2, x.rank()), x.dim(1)};
}

Images Images::ChannelsFirstOf(const Context& context, const Tensor& x) {
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  return {Dense(context, x), order, x.SizeOfAxes(0, 2), x.SizeOfAxes(2, x.rank()), 1};
}

Images Images::Of(const Context& context, const Tensor& x) {
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    if (x.dim(axis) > 1 && std::abs(x.stride(axis)) < std::abs(x.stride(1))) return ChannelsFirstOf(context, x);
  }
  return ChannelsLastOf(context, x);
}

DataType CommonFloatType(const Shapes& io, size_t first, size_t last) {
  const DataType type = io.CommonType(first, last);
  Require(IsFloat(type), "needs floating-point numbers, got {}", type);
  return type;
}

const Dims& BatchAndChannels(const Shapes& io) {
  const Dims& shape = io.Shape(0);
  Require(shape.size() >= 2, "needs an input of shape [batch, channels, ...], got {}", shape);
  return shape;
}

void RequireShape(const Shapes& io, size_t input, std::string_view role, const Dims& wanted) {
  if (!io.Has(input)) return;
  Require(MayEqual(io.Shape(input), wanted), "the shape of {} must be {}, got {}", role, wanted, io.Shape(input));
}

Wire AtLeastFloat32(Wire x) { return IsNarrowFloat(x.type()) ? InnerCast(x, DataType::kFloat32) : x; }

Wire InTypeOf(Wire result, Wire like) { return IsNarrowFloat(like.type()) ? InnerCast(result, like.type()) : result; }

}  // namespace ortolan
