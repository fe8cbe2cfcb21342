#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "ops/image/resample.h"
#include "ops/image/sampling.h"

namespace ortolan {

// What a Resize does to one axis.
struct AxisChange {
  int64_t input, output;
  double scale = 1;
  double start = 0, end = 1;  // The region of interest.

  bool none() const { return input == output && scale == 1 && start == 0 && end == 1; }
};

// The attributes of Resize that say where an output position reads, and with what weights.
class ResizeFilter {
 public:
  explicit ResizeFilter(const Attributes& attributes);

  bool nearest() const { return mode_ == kNearest; }
  bool crops() const { return coordinates_ == kCropAndResize; }
  // How results are rounded in an image of integers, as in onnxruntime.
  Fractions fractions() const { return mode_ == kLinear && !antialias_ ? Fractions::kDropped : Fractions::kRounded; }

  // Whether an output position takes the extrapolation value.
  bool Outside(const AxisChange& change, int64_t output) const;
  // For data of that type.
  AxisSamples Samples(const Context& context, int64_t axis, const AxisChange& change, DataType type) const;

 private:
  enum Mode : uint8_t { kNearest, kLinear, kCubic };
  enum Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCropAndResize,
    kHalfPixelForNearest,
  };
  // The last is that of opset 10: down when enlarging, and up when shrinking.
  enum Rounding : uint8_t { kHalfDown, kHalfUp, kDown, kUp, kSimple };

  template <class Real>
  Real Source(const AxisChange& change, int64_t output) const;
  int64_t Nearest(const AxisChange& change, int64_t output) const;

  Mode mode_;
  Coordinates coordinates_;
  Rounding rounding_;
  double cubic_parameter_;
  bool antialias_, exclude_outside_;
};

}  // namespace ortolan
