#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/small_vector.h"

namespace ortolan {

// Sizes or strides, one for each axis; or a list of axes.
using Shape = SmallVector<int64_t>;

inline constexpr int64_t kMaxRank = 32;
// The limit on a tensor's elements. Axes of size 0 count as 1, so that no product of sizes and no byte offset can
// overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 56;

// Throws if a size is negative or a limit above is passed.
int64_t ElementCount(std::span<const int64_t> shape);

Shape DenseStrides(std::span<const int64_t> shape);

// The strides of an array that is dense once its axes are put in `order`.
Shape DenseStrides(std::span<const int64_t> shape, std::span<const int64_t> order);

// The strides that show the same elements in a new shape, if any do.
std::optional<Shape> ReshapedStrides(const Shape& shape, const Shape& strides, const Shape& new_shape);

// Counts a negative axis from the end. Throws if it is out of range.
int64_t NormalizeAxis(int64_t axis, int64_t rank);

// The same for each of a list, which may name an axis only once.
Shape NormalizeAxes(std::span<const int64_t> axes, int64_t rank);

}  // namespace ortolan
