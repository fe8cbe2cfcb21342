#pragma once

#include <span>
#include <vector>

#include "ops/image/resize_filter.h"
#include "ortolan/function_ref.h"

namespace ortolan {

// The attributes of Resize, and what they and its inputs do to each axis.
struct Resizing {
  enum Input : uint8_t { kX, kRegion, kScales, kSizes };
  enum Aspect : uint8_t { kStretch, kNotLarger, kNotSmaller };

  // The attribute by which a provider asks for a large result in the order of its axes, whatever the input's layout.
  static constexpr std::string_view kChannelsFirst = "channels_first";

  ResizeFilter filter;
  std::vector<int64_t> axes;
  Aspect aspect;
  float extrapolation;
  bool channels_first;

  explicit Resizing(const Attributes& attributes);

  Shape AxesOf(int64_t rank) const;
  // The one scale that keeps the aspect ratio.
  double CommonScale(const Shape& shape, const Shape& resized, std::span<const int64_t> sizes) const;
  // From the shapes of the input and the output. `input` gives no tensor for one that is left out.
  SmallVector<AxisChange> Changes(const Shape& x, const Shape& y, FunctionRef<Tensor(size_t)> input) const;
};

}  // namespace ortolan
