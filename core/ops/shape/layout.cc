#include "ops/shape/layout.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ops/common/tensors.h"

namespace ortolan {
namespace {

// The absolute stride of an axis, or 0 if its size or stride says nothing about the layout.
int64_t StrideOf(const Tensor& tensor, int64_t axis) {
  return tensor.shape()[axis] > 1 ? std::abs(tensor.strides()[axis]) : 0;
}

bool LiesInOrder(const Tensor& tensor, const Shape& order) {
  int64_t outer = INT64_MAX;
  for (const int64_t axis : order) {
    const int64_t pace = StrideOf(tensor, axis);
    if (pace > outer) return tensor.size() == 0;
    if (pace != 0) outer = pace;
  }
  return true;
}

Shape RowMajor(int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

Shape MemoryOrder(const Tensor& tensor) {
  Shape order = RowMajor(tensor.rank());
  if (tensor.dense()) return order;
  for (int64_t& outer : order) {
    if (StrideOf(tensor, outer) == 0) continue;
    for (int64_t* inner = &outer + 1; inner != order.end(); ++inner) {
      if (StrideOf(tensor, *inner) > StrideOf(tensor, outer)) std::swap(outer, *inner);
    }
  }
  return order;
}

Shape SharedOrder(std::span<const Tensor* const> tensors) {
  const Tensor* leader = tensors.front();
  for (const Tensor* tensor : tensors) {
    if (!tensor->dense() && (leader->dense() || tensor->size() > leader->size())) leader = tensor;
  }
  Shape order = MemoryOrder(*leader);
  const auto follows = [&](const Tensor* tensor) { return LiesInOrder(*tensor, order); };
  return std::all_of(tensors.begin(), tensors.end(), follows) ? order : RowMajor(leader->rank());
}

void Concatenate(const Context& context, std::span<const Tensor* const> parts, int64_t axis, const Tensor& whole) {
  int64_t start = 0;
  for (const Tensor* part : parts) {
    context.CheckStop();
    const int64_t size = part->dim(axis);
    if (size > 0) Copy(context, *part, whole.Sliced(axis, start, size));
    start += size;
  }
}

Tensor Selected(const Tensor& tensor, int64_t axis, int64_t index) {
  Shape shape = tensor.shape(), strides = tensor.strides();
  shape.erase(&shape[axis]);
  strides.erase(&strides[axis]);
  return tensor.Strided(std::move(shape), std::move(strides), index * tensor.strides()[axis]);
}

Tensor WithNewAxis(const Tensor& tensor, int64_t axis) {
  Shape shape = tensor.shape();
  shape.insert(shape.begin() + NormalizeAxis(axis, tensor.rank() + 1), 1);
  return tensor.ViewAs(std::move(shape));
}

}  // namespace ortolan
