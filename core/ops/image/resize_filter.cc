#include "ops/image/resize_filter.h"

#include <algorithm>
#include <cmath>

#include "base/threads/pacer.h"
#include "ops/common/tensors.h"
#include "ops/image/sampling.h"

namespace ortolan {

ResizeFilter::ResizeFilter(const Attributes& attributes)
    : mode_(attributes.Choice<Mode>("mode", "nearest", {"nearest", "linear", "cubic"})),
      coordinates_(
          attributes.Choice<Coordinates>("coordinate_transformation_mode", "half_pixel",
                                         {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                          "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
      rounding_(attributes.Choice<Rounding>("nearest_mode", "round_prefer_floor",
                                            {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"})),
      cubic_parameter_(attributes.Float("cubic_coeff_a", -0.75F)),
      antialias_(attributes.Flag("antialias")),
      exclude_outside_(attributes.Flag("exclude_outside")) {}

template <class Real>
Real ResizeFilter::Source(const AxisChange& change, int64_t output) const {
  const auto at = static_cast<Real>(output), scale = static_cast<Real>(change.scale);
  const auto inputs = static_cast<Real>(change.input), outputs = static_cast<Real>(change.output);
  const auto start = static_cast<Real>(change.start), end = static_cast<Real>(change.end);
  constexpr Real kHalf = 0.5;
  switch (coordinates_) {
    case kHalfPixel: break;
    case kHalfPixelSymmetric: return inputs / 2 * (1 - outputs / (scale * inputs)) + (at + kHalf) / scale - kHalf;
    case kPytorchHalfPixel: return outputs > 1 ? (at + kHalf) / scale - kHalf : 0;
    case kAlignCorners: return outputs > 1 ? at * (inputs - 1) / (outputs - 1) : 0;
    case kAsymmetric: return at / scale;
    case kCropAndResize:
      if (outputs == 1) return (start + end) * (inputs - 1) / 2;
      return start * (inputs - 1) + at * (end - start) * (inputs - 1) / (outputs - 1);
    case kHalfPixelForNearest: return (at + kHalf) / scale;
  }
  return (at + kHalf) / scale - kHalf;
}

bool ResizeFilter::Outside(const AxisChange& change, int64_t output) const {
  const auto source = Source<double>(change, output);
  return crops() && (source < 0 || source > static_cast<double>(change.input - 1));
}

int64_t ResizeFilter::Nearest(const AxisChange& change, int64_t output) const {
  // Positions are computed in float32 as other runtimes do, since rounding decides which pixel is nearest at a
  // boundary.
  constexpr int64_t kLongestForFloat = 1 << 22;
  const bool single = std::max(change.input, change.output) <= kLongestForFloat;
  const double source = single ? Source<float>(change, output) : Source<double>(change, output);
  constexpr double kHalf = 0.5 + 1e-6;  // A tie that rounding has moved slightly still counts as a tie.
  if (rounding_ == kHalfDown) return -FloorIndex(kHalf - source);
  if (rounding_ == kHalfUp) return FloorIndex(source + kHalf);
  return rounding_ == kUp || (rounding_ == kSimple && change.scale < 1) ? -FloorIndex(-source) : FloorIndex(source);
}

AxisSamples ResizeFilter::Samples(const Context& context, int64_t axis, const AxisChange& change, DataType type) const {
  // Against aliasing, the filter widens as the image shrinks.
  const double narrowing = antialias_ ? std::clamp(change.scale, 0.25 / static_cast<double>(change.input), 1.0) : 1;
  const int64_t reach = -FloorIndex((mode_ == kCubic ? -2 : -1) / narrowing), taps = nearest() ? 1 : 2 * reach;
  Tensor indices(DataType::kInt64, {change.output, taps}, context.memory());
  Tensor weights = nearest() ? Tensor() : Tensor(DataType::kFloat64, indices.shape(), context.memory());
  const auto inside = [&](int64_t index) { return std::clamp<int64_t>(index, 0, change.input - 1); };
  const auto sample = [&](int64_t output, int64_t* places, double* shares) {
    const auto source = Source<double>(change, output);
    const int64_t first = FloorIndex(source) + 1 - reach;
    Pacer pacer(context);
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      pacer.Spend(15);
      const double distance = (static_cast<double>(first + tap) - source) * narrowing;
      places[tap] = inside(first + tap);
      shares[tap] = mode_ == kCubic ? CubicWeight(distance, cubic_parameter_) : std::max(0.0, 1 - std::abs(distance));
      if (exclude_outside_ && places[tap] != first + tap) shares[tap] = 0;
      total += shares[tap];
    }
    for (int64_t tap = 0; tap < taps && total != 0; ++tap) shares[tap] /= total;
  };
  context.ParallelFor(change.output, 15 * static_cast<double>(taps), [&](Chunk chunk) {
    for (int64_t output = chunk.begin; output < chunk.end; ++output) {
      int64_t* places = indices.data<int64_t>() + output * taps;
      if (nearest()) {
        *places = inside(Nearest(change, output));
      } else {
        sample(output, places, weights.data<double>() + output * taps);
      }
    }
  });
  return {axis, indices, weights ? Converted(context, weights, type) : weights};
}

}  // namespace ortolan
