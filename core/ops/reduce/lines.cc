#include "ops/reduce/lines.h"

#include <numeric>

#include "ops/math/elementwise.h"

namespace ortolan {

Shape OrderWithFirst(int64_t axis, int64_t rank) {
  Shape order = OrderWithLast(axis, rank);
  std::rotate(order.begin(), order.end() - 1, order.end());
  return order;
}

Shape OrderWithLast(int64_t axis, int64_t rank) {
  Shape order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return order;
}

DataType ComparedAs(const Tensor& x, int64_t axis) {
  const DataType type = ComputedAs(x.type());
  if (x.dim(axis) <= INT32_MAX || SizeOf(type) == 8) return type;
  return IsFloat(type) ? DataType::kFloat64 : DataType::kInt64;
}

}  // namespace ortolan
