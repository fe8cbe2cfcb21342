#include "ops/nn/sliding.h"

#include <algorithm>

#include "base/error.h"
#include "base/integer.h"
#include "kernels/conv/window_geometry.h"

namespace ortolan {

Shape BoundedInts(const Attributes& attributes, std::string_view name, int64_t least) {
  const std::vector<int64_t> values = attributes.Ints(name);
  for (const int64_t value : values) {
    Require(value >= least && value <= Sliding::kLargest, "{} must be from {} to {}, got {}", name, least,
            Sliding::kLargest, values);
  }
  return {values.begin(), values.end()};
}

Sliding::Sliding(const Attributes& attributes, Fit fit)
    : kernel_(BoundedInts(attributes, "kernel_shape", 1)),
      strides_(BoundedInts(attributes, "strides", 1)),
      dilations_(BoundedInts(attributes, "dilations", 1)),
      pads_(BoundedInts(attributes, "pads", 0)),
      auto_pad_(attributes.String("auto_pad", "").empty()
                    ? kExplicit
                    : attributes.Choice<AutoPad>("auto_pad", "", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})),
      fit_(fit),
      ceil_(attributes.Flag("ceil_mode")) {
  if (auto_pad_ != kExplicit) pads_.clear();
}

void Sliding::Check(const Dims& x, std::span<const Dim> kernel) const {
  Require(x.size() >= 3, "needs an input of shape [batch, channels, size, ...], got {}", x);
  const size_t axes = x.size() - 2;
  Require(kernel.size() == axes, "the kernel {} does not suit the {} spatial axes of {}", kernel, axes, x);
  const auto check_length = [&](std::string_view name, const Shape& values, size_t length) {
    Require(values.empty() || values.size() == length, "{} is {}, but needs {} values for an input of shape {}", name,
            values, length, x);
  };
  check_length("kernel_shape", kernel_, axes);
  check_length("strides", strides_, axes);
  check_length("dilations", dilations_, axes);
  check_length("pads", pads_, 2 * axes);
  for (size_t axis = 0; axis < axes; ++axis) {
    Require(MayBeAtLeast(kernel[axis], 1) && MayBeAtLeast(kLargest, kernel[axis]),
            "the kernel's sizes must be from 1 to {}, got {}", kLargest, kernel);
    Require(kernel_.empty() || MayEqual(kernel[axis], kernel_[axis]), "kernel_shape is {}, but the weights' is {}",
            kernel_, kernel);
  }
}

Dims Sliding::OutputShape(const Dims& x, std::span<const Dim> kernel) const {
  Check(x, kernel);
  Dims shape = {x[0], x[1]};
  for (size_t axis = 0; axis < kernel.size(); ++axis) shape.push_back(OutputSize(axis, x[axis + 2], kernel[axis]));
  return shape;
}

Dim Sliding::OutputSize(size_t axis, const Dim& input, const Dim& kernel) const {
  const WindowAxis along = Declared(axis);
  if (same()) return CeilDivide(input, Dim(along.stride));
  const Dim reach = (kernel - 1) * along.dilation + 1, padded = input + along.pad_before + along.pad_after;
  const Dim room = padded - reach;
  const bool overhangs = fit_ == kMayOverhang && along.stride > 1;
  Require(MayBeAtLeast(room, overhangs ? 1 - along.stride : 0),
          "the window spans {} positions, but axis {} of the input has only {} with its padding", reach, axis + 2,
          padded);
  // Rounding up adds no window that would start in the padding after the image.
  if (ceil_)
    return Min(CeilDivide(room, Dim(along.stride)) + 1, CeilDivide(input + along.pad_before, Dim(along.stride)));
  return FloorDivide(overhangs ? Max(room, 0) : room, along.stride) + 1;
}

WindowAxis Sliding::Declared(size_t axis) const {
  WindowAxis along;
  if (!kernel_.empty()) along.kernel = kernel_[axis];
  if (!strides_.empty()) along.stride = strides_[axis];
  if (!dilations_.empty()) along.dilation = dilations_[axis];
  if (!pads_.empty()) {
    along.pad_before = pads_[axis];
    along.pad_after = pads_[pads_.size() / 2 + axis];
  }
  return along;
}

WindowAxes Sliding::Axes(std::span<const int64_t> x, std::span<const int64_t> kernel) const {
  WindowAxes axes;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    WindowAxis along = Declared(axis);
    along.kernel = kernel[axis];
    along.input = x[axis + 2];
    const int64_t reach = (along.kernel - 1) * along.dilation + 1;
    const bool unknown = fit_ == kInside && along.input == 0 && along.pad_before + along.pad_after < reach;
    along.output = unknown ? 0 : OutputSize(axis, along.input, along.kernel).value();
    if (same()) {
      const int64_t total = std::max<int64_t>(0, (along.output - 1) * along.stride + reach - along.input);
      along.pad_before = auto_pad_ == kSameUpper ? total / 2 : total - total / 2;
      along.pad_after = total - along.pad_before;
    }
    axes.push_back(along);
  }
  return axes;
}

Window ToWindow(const WindowAxes& axes) {
  Window window;
  std::copy_backward(axes.begin(), axes.end(), std::end(window.axes));
  return window;
}

int64_t Volume(std::span<const WindowAxis> axes, int64_t WindowAxis::* size) {
  int64_t volume = 1;
  for (const WindowAxis& axis : axes) volume = CheckedMultiply(volume, axis.*size);
  return volume;
}

void ForEachTap(std::span<const WindowAxis> axes, int64_t output, FunctionRef<void(int64_t, int64_t)> visit) {
  if (axes.empty()) return visit(0, 0);
  const WindowAxis& last = axes.back();
  const int64_t place = output % last.output;
  const IndexRange taps = TapsOn(last, place, {0, last.input});
  if (taps.size() == 0) return;
  ForEachTap(axes.first(axes.size() - 1), output / last.output, [&](int64_t outer_tap, int64_t line) {
    // Only a pooling window can have so many taps that their numbers wrap around, and pooling ignores them.
    const uint64_t first = static_cast<uint64_t>(outer_tap) * last.kernel;
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      visit(static_cast<int64_t>(first + tap), line * last.input + Position(last, place, tap));
    }
  });
}

}  // namespace ortolan
