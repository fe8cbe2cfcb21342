#pragma once

// How a window slides over the spatial axes of [batch, channels, ...], for any number of them.

#include <cstdint>
#include <span>
#include <vector>

#include "graph/attributes.h"
#include "graph/dim.h"
#include "kernels/conv/window.h"
#include "ortolan/function_ref.h"

namespace ortolan {

using WindowAxes = SmallVector<WindowAxis, Window::kAxes>;

// The attributes kernel_shape, strides, dilations, pads, auto_pad and ceil_mode.
class Sliding {
 public:
  enum AutoPad : uint8_t { kExplicit, kSameUpper, kSameLower, kValid };
  // Pooling lets a first window overhang the image by less than a stride, which published models rely on.
  enum Fit : uint8_t { kInside, kMayOverhang };

  // No size, step or pad may pass this, so that sums and products of a few cannot overflow.
  static constexpr int64_t kLargest = int64_t{1} << 31;

  explicit Sliding(const Attributes& attributes, Fit fit = kInside);

  // Empty where the node leaves it to the weights.
  const Shape& kernel() const { return kernel_; }
  AutoPad auto_pad() const { return auto_pad_; }
  bool same() const { return auto_pad_ == kSameUpper || auto_pad_ == kSameLower; }

  // Throws unless the attributes suit `x` and a kernel of these sizes.
  void Check(const Dims& x, std::span<const Dim> kernel) const;
  // The shape of the result, with the channels of `x`. Checks as above.
  Dims OutputShape(const Dims& x, std::span<const Dim> kernel) const;

  // What the attributes alone say of a spatial axis.
  WindowAxis Declared(size_t axis) const;
  // For shapes that have passed OutputShape, or that have 0 for a size that is not known.
  WindowAxes Axes(std::span<const int64_t> x, std::span<const int64_t> kernel) const;

 private:
  Dim OutputSize(size_t axis, const Dim& input, const Dim& kernel) const;

  Shape kernel_, strides_, dilations_, pads_;
  AutoPad auto_pad_;
  Fit fit_;
  bool ceil_;
};

// A list of integers, each from `least` to Sliding::kLargest.
Shape BoundedInts(const Attributes& attributes, std::string_view name, int64_t least);

// The part of [batch, channels, ...] after those two.
template <class List>
auto Spatial(const List& shape) {
  return std::span(shape.data(), shape.size()).subspan(2);
}

// Takes at most Window::kAxes.
Window ToWindow(const WindowAxes& axes);

int64_t Volume(std::span<const WindowAxis> axes, int64_t WindowAxis::* size);

// Visits the taps of an output pixel's window that fall on the image, in order. All three are row-major numbers.
void ForEachTap(std::span<const WindowAxis> axes, int64_t output, FunctionRef<void(int64_t tap, int64_t pixel)> visit);

}  // namespace ortolan
