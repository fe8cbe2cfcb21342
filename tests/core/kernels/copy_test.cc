#include "kernels/elementwise/copy.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "kernels/support.h"

namespace ortolan::testing {
namespace {

using Sizes = std::vector<int64_t>;

// A view of a buffer that holds nothing before its lowest element or after its highest.
struct Layout {
  Sizes strides;
  int64_t first = 0, elements = 1;

  Layout(const Sizes& shape, Sizes given) : strides(std::move(given)) {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * strides[axis];
      elements += std::abs(reach);
      first -= std::min<int64_t>(reach, 0);
    }
  }
};

void CheckCopy(size_t size, const Sizes& shape, const Sizes& source_strides, const Sizes& destination_strides) {
  INFO(Format("{} bytes, shape {}, strides {} to {}", size, shape, source_strides, destination_strides));
  const Layout from(shape, source_strides), to(shape, destination_strides);
  std::vector<char> source(from.elements * size), expected(to.elements * size, 7);
  Random random(size);
  for (char& byte : source) byte = static_cast<char>(random.Bits());
  const auto walk = [&](const auto& self, size_t axis, int64_t read, int64_t write) -> void {
    if (axis == shape.size()) return void(std::memcpy(&expected[write * size], &source[read * size], size));
    for (int64_t i = 0; i < shape[axis]; ++i) {
      self(self, axis + 1, read + i * from.strides[axis], write + i * to.strides[axis]);
    }
  };
  walk(walk, 0, from.first, 0);
  ForEachSetting([&](const Context& context, Isa isa) {
    std::vector<char> destination(expected.size());
    std::memset(destination.data(), 7, destination.size());
    CopyStrided(context, {size, shape, &source[from.first * size], from.strides, destination.data(), to.strides}, isa);
    CHECK(std::memcmp(destination.data(), expected.data(), expected.size()) == 0);
  });
}

// Those of a dense array, at times with gaps and with its axes in another order.
Sizes RandomStrides(Random& random, const Sizes& shape, int one_in) {
  Sizes order(shape.size()), strides(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  for (int64_t i = 1; i < std::ssize(order); ++i) {
    if (random.OneIn(one_in)) std::swap(order[i], order[random.Between(0, i)]);
  }
  int64_t stride = 1;
  for (const int64_t axis : order) {
    if (random.OneIn(3 * one_in)) stride += random.Between(1, 2);
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

TEST_CASE("strided copies of every kind write their own elements and no others") {
  Random random(1);
  for (int round = 0; round < 600; ++round) {
    Sizes shape(random.Pick({0, 1, 2, 2, 3, 3, 4, 5, 10}));
    int64_t elements = 1;
    for (int64_t& size : shape) {
      size = elements > 300 || shape.size() > 5 ? random.Between(1, 2) : random.Pick({1, 2, 3, 4, 8, 16, 17, 35});
      if (random.OneIn(100)) size = 0;
      elements *= size;
    }
    Sizes strides = RandomStrides(random, shape, 2);
    for (int64_t& stride : strides) stride *= random.Pick({1, 1, 1, 1, 1, 0, -1});
    CheckCopy(random.Pick({1, 2, 4, 4, 8, 16}), shape, strides, RandomStrides(random, shape, 5));
  }
}

TEST_CASE("runs and fills of every short length") {
  for (int64_t length = 1; length < 140; ++length) {
    CheckCopy(1, {3, length}, {length + 1, 1}, {length + 2, 1});
    CheckCopy(size_t{1} << length % 5, {3, length}, {1, 0}, {length + 2, 1});
  }
}

TEST_CASE("copies of many blocks") {
  for (const size_t size : {1, 2, 4, 8, 16}) {
    CheckCopy(size, {70'001}, {1}, {1});
    CheckCopy(size, {70'001}, {0}, {1});
    CheckCopy(size, {2, 131, 277}, {131 * 277, 1, 131}, {131 * 277, 277, 1});
    CheckCopy(size, {3, 9001}, {1, 3}, {9001, 1});
    CheckCopy(size, {9001, 3}, {1, 9001}, {3, 1});
    CheckCopy(size, {9001, 2}, {1, 9001}, {2, 1});
    CheckCopy(size, {12, 70, 32}, {32, 384, 1}, {2240, 32, 1});
  }
}

}  // namespace
}  // namespace ortolan::testing
