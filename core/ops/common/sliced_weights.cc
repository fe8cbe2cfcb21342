#include "ops/common/sliced_weights.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"

namespace ortolan {

Tensor RearrangedInSlices(const Context& context, DataType type, const Shape& shape, int64_t axis, const Recipe& recipe,
                          const decltype(Slicer::make)& make) {
  const WeightLoader* loader = WeightLoader::Of(recipe.inputs);
  const uint64_t bytes =
      std::max(WeightLoader::LargestSource(recipe.inputs), static_cast<uint64_t>(ElementCount(shape)) * SizeOf(type));
  const int64_t size = shape[axis], length = loader != nullptr ? PieceLength(*loader, size, bytes) : size;
  const auto make_all = [=](const Context& later) {
    if (length >= size) {
      const Tensor all = Dense(later, make(later, 0, size));
      Require(all.type() == type && all.shape() == shape, "{} was made in place of {}{}", all, type, shape);
      // A view should not keep the rest of its source in memory.
      return loader == nullptr || all.bytes() == all.buffer().capacity() ? all : all.Clone();
    }
    Tensor all(type, shape, later.memory());
    for (int64_t first = 0; first < size; first += length) {
      const int64_t count = std::min(length, size - first);
      Copy(later, make(loader->temporary(), first, count), all.Sliced(axis, first, count));
    }
    return all;
  };
  return Rearranged(context, type, shape, recipe, make_all, {size, DenseStrides(shape)[axis], make});
}

Tensor Cropped(const Context& context, const Tensor& weights, const Shape& starts, const Shape& shape) {
  if (shape == weights.shape()) return weights;
  const int64_t outer = SlicedAxis(weights).value_or(0);
  // One layer of a stack has slices on the next axis.
  const int64_t sliced = shape[outer] == 1 ? InnerAxis(weights, outer).value_or(outer) : outer;
  const auto crop = [=](const Context& later, int64_t first, int64_t count) {
    WeightPiece piece = {later, weights, {sliced, {starts[sliced] + first, starts[sliced] + first + count}}};
    if (sliced != outer) piece.inner = std::exchange(piece.outer, {outer, {starts[outer], starts[outer] + 1}});
    Tensor part = piece.ReadFrom(weights);
    for (int64_t axis = 0; axis < part.rank(); ++axis) {
      if (axis != sliced && axis != outer) part = part.Sliced(axis, starts[axis], shape[axis]);
    }
    return Dense(later, part);
  };
  const Recipe recipe = {Format("crop {} {}", starts, shape), nullptr, {weights}};
  return RearrangedInSlices(context, weights.type(), shape, sliced, recipe, crop);
}

Tensor Concatenated(const Context& context, const std::vector<Tensor>& parts, int64_t axis) {
  if (parts.size() == 1) return parts.front();
  const Tensor& largest = *std::ranges::max_element(parts, {}, &Tensor::size);
  const int64_t sliced = SlicedAxis(largest).value_or(axis);
  Shape shape = largest.shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.dim(axis);
  const auto join = [=](const Context& later, int64_t first, int64_t count) {
    Shape own = shape;
    own[sliced] = count;
    const Tensor joined(parts.front().type(), own, later.memory());
    int64_t passed = 0, filled = 0;
    for (const Tensor& part : parts) {
      const IndexRange range = Within({first - passed, first - passed + count}, {0, part.dim(sliced)});
      if (sliced == axis) passed += part.dim(axis);
      if (range.size() == 0) continue;
      const Tensor slices = ReadSlices(part, sliced, range.begin, range.size());
      Copy(later, slices, joined.Sliced(axis, filled, slices.dim(axis)));
      filled += slices.dim(axis);
    }
    return joined;
  };
  return RearrangedInSlices(context, largest.type(), shape, sliced, {Format("join on axis {}", axis), nullptr, parts},
                            join);
}

}  // namespace ortolan
