#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "kernels/index_range.h"
#include "ops/common/family.h"
#include "ops/image/sampling.h"
#include "ops/nn/images.h"
#include "ops/nn/sliding.h"

namespace ortolan {
namespace {

int64_t CheckedEntry(int64_t entry, const Images& x) {
  Require(entry >= 0 && entry < x.count, "batch index {} is outside 0..{}", entry, x.count - 1);
  return entry;
}

// The pixels that the samples of one bin read along one axis.
template <class T>
struct BinAxis {
  std::vector<int64_t> offsets;
  std::vector<T> weights;
  bool misses = false;  // Some samples are off the image, and count as zeros.
};

struct RoiAlign {
  enum Mode : uint8_t { kAverage, kMax };
  enum Coordinates : uint8_t { kHalfPixel, kOutputHalfPixel };

  Mode mode;
  Coordinates coordinates;
  int64_t height, width, sampling_ratio;
  float scale;

  explicit RoiAlign(const Attributes& attributes)
      : mode(attributes.Choice<Mode>("mode", "avg", {"avg", "max"})),
        coordinates(attributes.Choice<Coordinates>("coordinate_transformation_mode", "half_pixel",
                                                   {"half_pixel", "output_half_pixel"})),
        height(attributes.Int("output_height", 1)),
        width(attributes.Int("output_width", 1)),
        sampling_ratio(attributes.Int("sampling_ratio", 0)),
        scale(attributes.Float("spatial_scale", 1)) {
    constexpr int64_t kMostSamples = 4096;
    Require(height > 0 && width > 0, "output_height and output_width must be positive, got {} and {}", height, width);
    Require(sampling_ratio <= kMostSamples, "sampling_ratio must be at most {}, got {}", kMostSamples, sampling_ratio);
  }

  static bool Lower(Patch& patch) {
    if (patch.opset() >= 16) return false;
    Attributes attributes = patch.attributes();
    attributes.Set({"coordinate_transformation_mode", "output_half_pixel"});
    return patch.Upgrade(patch.Inputs(), attributes);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, 0, 1);
    const Dim& regions = io.Shape(1, 2)[0];
    io.Out(0).shape = Dims{regions, io.Shape(0, 4)[1], height, width};
    RequireShape(io, 1, "rois", {regions, 4});
    RequireShape(io, 2, "batch_indices", {regions});
    Require(io.Type(2) == DataType::kInt64, "batch_indices must be int64, got {}", io.Type(2));
  }

  void Run(Call& call) const {
    const Images x = Images::ChannelsLastOf(call.context(), call.In(0));
    Tensor y = call.OutInOrder(0, x.order);
    if (x.pixels == 0) return Zero(call.context(), y);
    Dispatch<float, double>(y.type(), [&]<class T> {
      const double cycles = static_cast<double>(width) * static_cast<double>(200 + 2 * x.channels);
      call.context().ParallelFor(y.dim(0) * height, cycles, [&](Chunk chunk) {
        BinAxis<T> down, across, both;
        for (int64_t line = chunk.begin; line < chunk.end; ++line) {
          const T* region = call.In(1).data<T>() + line / height * 4;
          const int64_t entry = CheckedEntry(call.In(2).data<int64_t>()[line / height], x);
          const T* image = x.tensor.data<T>() + entry * x.pixels * x.channels;
          Locate(region[1], region[3], line % height, height, x.tensor.dim(2), x.tensor.stride(2), down);
          for (int64_t bin = 0; bin < width; ++bin) {
            Locate(region[0], region[2], bin, width, x.tensor.dim(3), x.channels, across);
            T* result = y.data<T>() + (line * width + bin) * x.channels;
            mode == kAverage ? Average(image, down, across, both, x.channels, result)
                             : Maximum(call.context(), image, down, across, x.channels, result);
          }
        }
      });
    });
  }

  template <class T>
  void Locate(T from, T to, int64_t bin, int64_t bins, int64_t size, int64_t step, BinAxis<T>& axis) const {
    const T shift = coordinates == kHalfPixel ? 0.5 : 0, start = from * scale - shift, end = to * scale - shift;
    const T length = (coordinates == kHalfPixel ? end - start : std::max<T>(end - start, 1)) / static_cast<T>(bins);
    const T first = start + static_cast<T>(bin) * length, limit = static_cast<T>(size);
    const int64_t samples = sampling_ratio > 0 ? sampling_ratio : std::isfinite(length) ? -FloorIndex(-length) : 0;
    const auto count = static_cast<T>(samples);
    // With an adaptive sampling ratio, samples are over half a pixel apart, so few of a huge region's lie on the image.
    const int64_t skipped = sampling_ratio > 0 ? 0 : std::max<int64_t>(0, FloorIndex((-2 - first) / length * count));
    const int64_t last = sampling_ratio > 0 ? samples : std::min(samples, skipped + 2 * size + 8);
    axis.offsets.clear();
    axis.weights.clear();
    const auto add = [&](int64_t index, T weight) {
      // An average needs each pixel only once.
      for (size_t back = 1; mode == kAverage && back <= std::min<size_t>(2, axis.offsets.size()); ++back) {
        if (axis.offsets.end()[-back] != index * step) continue;
        axis.weights.end()[-back] += weight / count;
        return;
      }
      axis.offsets.push_back(index * step);
      axis.weights.push_back(mode == kAverage ? weight / count : weight);
    };
    int64_t found = 0;
    for (int64_t sample = skipped; sample < last; ++sample) {
      const T position = first + (static_cast<T>(sample) + T{0.5}) * length / count;
      if (!(position >= -1 && position <= limit)) continue;
      const int64_t low = std::clamp<int64_t>(FloorIndex(position), 0, size - 1);
      const T fraction = low == size - 1 ? 0 : std::max<T>(position, 0) - static_cast<T>(low);
      add(low, 1 - fraction);
      add(std::min(low + 1, size - 1), fraction);
      ++found;
    }
    axis.misses = found == 0 || found < samples;
  }

  template <class T>
  static void Average(const T* image, const BinAxis<T>& down, const BinAxis<T>& across, BinAxis<T>& both,
                      int64_t channels, T* y) {
    const size_t columns = across.offsets.size(), taps = down.offsets.size() * columns;
    both.offsets.resize(taps);
    both.weights.resize(taps);
    for (size_t row = 0; row < down.offsets.size(); ++row) {
      for (size_t column = 0; column < columns; ++column) {
        both.offsets[row * columns + column] = down.offsets[row] + across.offsets[column];
        both.weights[row * columns + column] = down.weights[row] * across.weights[column];
      }
    }
    Kernels<ChannelKernels<T>>().blend(image, {both.offsets.data(), both.weights.data(), static_cast<int64_t>(taps)}, 1,
                                       channels, y);
  }

  // The standard takes the largest weighted pixel, not the largest interpolated sample.
  template <class T>
  static void Maximum(const Context& context, const T* image, const BinAxis<T>& down, const BinAxis<T>& across,
                      int64_t channels, T* y) {
    std::fill_n(y, channels, down.misses || across.misses ? 0 : -std::numeric_limits<T>::infinity());
    for (size_t row = 0; row < down.offsets.size(); ++row) {
      if (row % 16 == 15) context.CheckStop();
      for (size_t column = 0; column < across.offsets.size(); ++column) {
        const T* pixel = image + down.offsets[row] + across.offsets[column];
        const T weight = down.weights[row] * across.weights[column];
        for (int64_t i = 0; i < channels; ++i) y[i] = std::max(y[i], weight * pixel[i]);
      }
    }
  }
};

struct MaxRoiPool {
  Shape bins;
  float scale;

  explicit MaxRoiPool(const Attributes& attributes)
      : bins(BoundedInts(attributes, "pooled_shape", 1)), scale(attributes.Float("spatial_scale", 1)) {
    Require(bins.size() == 2, "pooled_shape must be a height and a width, got {}", bins);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    const Dim& regions = io.Shape(1, 2)[0];
    io.Out(0).shape = Dims{regions, io.Shape(0, 4)[1], bins[0], bins[1]};
    RequireShape(io, 1, "rois", {regions, 5});
  }

  template <class T>
  IndexRange Covered(T from, T to, int64_t bin, int64_t count, int64_t size) const {
    const int64_t start = FloorIndex(std::round(from * scale)), end = FloorIndex(std::round(to * scale)) + 1;
    const T length = static_cast<T>(std::max<int64_t>(end - start, 1)) / static_cast<T>(count);
    return Within(
        {start + FloorIndex(static_cast<T>(bin) * length), start - FloorIndex(-static_cast<T>(bin + 1) * length)},
        {0, size});
  }

  void Run(Call& call) const {
    const Images x = Images::ChannelsLastOf(call.context(), call.In(0));
    Tensor y = call.OutInOrder(0, x.order);
    const int64_t channels = x.channels, each = bins[0] * bins[1], height = x.tensor.dim(2), width = x.tensor.dim(3);
    Dispatch<float, double>(y.type(), [&]<class T> {
      const double cycles = 100 + static_cast<double>(x.pixels * channels / each);
      call.context().ParallelFor(y.size() / channels, cycles, [&](Chunk chunk) {
        for (int64_t bin = chunk.begin; bin < chunk.end; ++bin) {
          const T* region = call.In(1).data<T>() + bin / each * 5;
          const int64_t entry = CheckedEntry(FloorIndex(region[0]), x);
          const IndexRange rows = Covered(region[2], region[4], bin % each / bins[1], bins[0], height);
          const IndexRange columns = Covered(region[1], region[3], bin % bins[1], bins[1], width);
          const bool empty = rows.size() == 0 || columns.size() == 0;
          T* maxima = y.data<T>() + bin * channels;
          std::fill_n(maxima, channels, empty ? 0 : -std::numeric_limits<T>::infinity());
          for (int64_t row = rows.begin; row < rows.end && !empty; ++row) {
            for (int64_t column = columns.begin; column < columns.end; ++column) {
              const T* pixel = x.tensor.data<T>() + ((entry * height + row) * width + column) * channels;
              for (int64_t i = 0; i < channels; ++i) maxima[i] = std::max(maxima[i], pixel[i]);
            }
          }
        }
      });
    });
  }
};

}  // namespace

Operators RegionOps() {
  static constexpr Operator kOperators[] = {
      Define<RoiAlign>("RoiAlign", {.inputs = 3, .strided = 1, .widen = Widen::kFloats}),
      Define<MaxRoiPool>("MaxRoiPool", {.inputs = 2, .strided = 1, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
