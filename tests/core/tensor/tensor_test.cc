#include "tensor/tensor.h"

#include <doctest/doctest.h>

#include <numeric>

#include "base/error.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

Tensor Counting(const Shape& shape) {
  Tensor tensor(DataType::kInt64, shape);
  std::iota(tensor.values<int64_t>().begin(), tensor.values<int64_t>().end(), 0);
  return tensor;
}

std::vector<int64_t> Elements(const Tensor& tensor) { return ToIntegers(Dense(Context(), tensor)); }

TEST_CASE("views show the right elements") {
  const Tensor x = Counting({2, 3});
  CHECK(Elements(x.Permuted(Shape{1, 0})) == std::vector<int64_t>{0, 3, 1, 4, 2, 5});
  CHECK(Elements(x.Sliced(-1, 2, 2, -2)) == std::vector<int64_t>{2, 0, 5, 3});
  CHECK(Elements(x.Sliced(1, 1, 1).BroadcastTo({1, 2, 2})) == std::vector<int64_t>{1, 1, 4, 4});
  CHECK(x.Permuted(Shape{1, 0}).DenseOrder() == Shape{1, 0});
  CHECK_FALSE(x.Sliced(1, 0, 2).DenseOrder());
}

// Each element of a view of Counting is its own offset, so the only strides that could do can be read off them.
bool HasStridesAs(const Tensor& view, const Shape& shape) {
  const std::vector<int64_t> offsets = Elements(view);
  const Shape steps = DenseStrides(shape);
  for (int64_t i = 0; i < view.size(); ++i) {
    int64_t offset = offsets[0];
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) offset += i / steps[axis] % shape[axis] * (offsets[steps[axis]] - offsets[0]);
    }
    if (offset != offsets[i]) return false;
  }
  return true;
}

TEST_CASE("a reshape is a view exactly where strides can say it") {
  const Tensor x = Counting({4, 6, 4});
  const Tensor views[] = {x.Sliced(2, 0, 2), x.Sliced(1, 0, 3, 2), x.Sliced(0, 3, 2, -1),
                          x.Sliced(0, 0, 2).Permuted(Shape{2, 0, 1}), x.Sliced(0, 0, 1).BroadcastTo({2, 6, 4})};
  for (const Tensor& view : views) {
    for (const Shape& shape :
         {Shape{48}, Shape{24, 2}, Shape{2, 24}, Shape{4, 12}, Shape{2, 2, 1, 3, 4}, Shape{3, 16}}) {
      const Tensor reshaped = view.ViewAs(shape);
      if (reshaped) CHECK(Elements(reshaped) == Elements(view));
      CHECK(static_cast<bool>(reshaped) == HasStridesAs(view, shape));
    }
  }
}

TEST_CASE("a tensor is exclusive only while nothing else can see it") {
  const Tensor x = Counting({4});
  CHECK(x.Exclusive());
  const Tensor part = x.Sliced(0, 1, 2);
  CHECK_FALSE(x.Exclusive());
  CHECK_FALSE(Tensor::Borrow(x.type(), {4}, x.raw(), nullptr).Exclusive());
}

TEST_CASE("impossible tensors and views are errors") {
  CHECK_THROWS_AS(Tensor(DataType::kFloat32, {2, -1}), Error);
  CHECK_THROWS_AS(Tensor(DataType::kFloat32, {int64_t{1} << 40, 0, int64_t{1} << 40}), Error);
  CHECK_THROWS_AS(Tensor(DataType::kFloat32, Shape(kMaxRank + 1, 1)), Error);
  const Tensor x = Counting({2, 3});
  CHECK_THROWS_AS(x.data<float>(), Error);
  CHECK_THROWS_AS(x.Sliced(1, 1, 3), Error);
  CHECK_THROWS_AS(x.Sliced(1, 0, 2, INT64_MAX), Error);
  CHECK_THROWS_AS(x.Permuted(Shape{0, 0}), Error);
  CHECK_THROWS_AS(x.BroadcastTo({2, 4}), Error);
  CHECK_THROWS_AS(x.ViewAs({5}), Error);
}

}  // namespace
}  // namespace ortolan
