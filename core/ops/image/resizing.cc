#include "ops/image/resizing.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "tensor/convert.h"

namespace ortolan {

Resizing::Resizing(const Attributes& attributes)
    : filter(attributes),
      axes(attributes.Ints("axes")),
      aspect(
          attributes.Choice<Aspect>("keep_aspect_ratio_policy", "stretch", {"stretch", "not_larger", "not_smaller"})),
      extrapolation(attributes.Float("extrapolation_value", 0)),
      channels_first(attributes.Flag(kChannelsFirst)) {}

Shape Resizing::AxesOf(int64_t rank) const {
  if (!axes.empty()) return NormalizeAxes(axes, rank);
  Shape all(rank);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

double Resizing::CommonScale(const Shape& shape, const Shape& resized, std::span<const int64_t> sizes) const {
  double common = 1;
  for (size_t i = 0; i < resized.size(); ++i) {
    Require(shape[resized[i]] > 0 && sizes[i] >= 0, "cannot keep the aspect ratio from {} to {}", shape, sizes);
    const double scale = static_cast<double>(sizes[i]) / static_cast<double>(shape[resized[i]]);
    common = i == 0 ? scale : aspect == kNotLarger ? std::min(common, scale) : std::max(common, scale);
  }
  return common;
}

SmallVector<AxisChange> Resizing::Changes(const Shape& x, const Shape& y, FunctionRef<Tensor(size_t)> input) const {
  const Shape resized = AxesOf(std::ssize(x));
  const auto values = [&](size_t number) { return input(number) ? ToDoubles(input(number)) : std::vector<double>(); };
  std::vector<double> scales = values(kScales);
  if (scales.empty() && aspect != kStretch && !resized.empty()) {
    scales.assign(resized.size(), CommonScale(x, resized, ToIntegers(input(kSizes))));
  }
  const std::vector<double> region = filter.crops() ? values(kRegion) : std::vector<double>();
  SmallVector<AxisChange> changes;
  for (size_t axis = 0; axis < x.size(); ++axis) changes.push_back({x[axis], y[axis]});
  for (size_t i = 0; i < resized.size(); ++i) {
    AxisChange& change = changes[resized[i]];
    change.scale = scales.empty() ? static_cast<double>(change.output) / static_cast<double>(change.input) : scales[i];
    if (region.empty()) continue;
    change.start = region[i];
    change.end = region[resized.size() + i];
  }
  return changes;
}

}  // namespace ortolan
