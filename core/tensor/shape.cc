#include "tensor/shape.h"

#include <algorithm>

#include "base/error.h"

namespace ortolan {

int64_t ElementCount(std::span<const int64_t> shape) {
  Require(shape.size() <= kMaxRank, "a tensor of rank {} exceeds the limit of {}", shape.size(), kMaxRank);
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    Require(size >= 0, "the shape {} has a negative size", shape);
    empty |= size == 0;
    const bool overflows = __builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count);
    Require(!overflows && count <= kMaxElements, "the shape {} is too large", shape);
  }
  return empty ? 0 : count;
}

Shape DenseStrides(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * std::max<int64_t>(shape[axis], 1);
  return strides;
}

Shape DenseStrides(std::span<const int64_t> shape, std::span<const int64_t> order) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t place = order.size(); place-- > 0;) {
    strides[order[place]] = stride;
    stride *= std::max<int64_t>(shape[order[place]], 1);
  }
  return strides;
}

std::optional<Shape> ReshapedStrides(const Shape& shape, const Shape& strides, const Shape& new_shape) {
  Shape result(new_shape.size(), 1);
  // From the innermost axis out, each new axis is cut from a run of old elements that lie at one stride.
  size_t next = shape.size();
  int64_t run = 1, stride = 1;
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    while (run % new_shape[axis] != 0) {
      --next;
      if (shape[next] == 1) continue;
      if (run == 1) stride = strides[next];
      if (strides[next] != stride * run) return std::nullopt;
      run *= shape[next];
    }
    result[axis] = stride;
    stride *= new_shape[axis];
    run /= new_shape[axis];
  }
  return result;
}

int64_t NormalizeAxis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Shape NormalizeAxes(std::span<const int64_t> axes, int64_t rank) {
  Require(rank <= kMaxRank, "a tensor of rank {} exceeds the limit of {}", rank, kMaxRank);
  Shape result;
  for (const int64_t given : axes) {
    const int64_t axis = NormalizeAxis(given, rank);
    Require(std::ranges::find(result, axis) == result.end(), "the axes {} name axis {} twice", axes, axis);
    result.push_back(axis);
  }
  return result;
}

}  // namespace ortolan
