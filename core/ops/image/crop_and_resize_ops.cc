// TensorFlow's crop_and_resize, on images [batch, channels, height, width]. A box is [y1, x1, y2, x2], where 0 and 1
// are the centres of the first and the last pixel.

#include <cmath>
#include <optional>

#include "ops/common/family.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct CropAndResize {
  enum Input : uint8_t { kImages, kBoxes, kImageIndices, kSize };
  enum Mode : uint8_t { kBilinear, kNearest };

  // The two pixels along one axis that a sample lies between.
  struct Neighbours {
    int64_t low, high;
    float fraction;
  };

  Mode mode;
  float outside;

  explicit CropAndResize(const Attributes& attributes)
      : mode(attributes.Choice<Mode>("mode", "bilinear", {"bilinear", "nearest"})),
        outside(attributes.Float("extrapolation_value", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, kImages, kBoxes);
    Require(io.Type(kImageIndices) == DataType::kInt32, "batch_indices must be int32, got {}", io.Type(kImageIndices));
    const Dim channels = io.Shape(kImages, 4)[1], boxes = io.Shape(kBoxes, 2)[0];
    RequireShape(io, kBoxes, "rois", {boxes, 4});
    RequireShape(io, kImageIndices, "batch_indices", {boxes});
    io.Out(0).shape = Dims{boxes, channels, Dim::UnknownSize(), Dim::UnknownSize()};
    const Dims size = io.Contents(kSize);
    Require(size.size() == 2 && MayBeAtLeast(size[0], 1) && MayBeAtLeast(size[1], 1),
            "crop_size must be a positive height and width, got {}", size);
    io.Out(0).shape = Dims{boxes, channels, size[0], size[1]};
  }

  // Sample `index` of `count` from `begin` to `end`. Gives nothing outside the image.
  std::optional<Neighbours> Locate(float begin, float end, int64_t index, int64_t count, int64_t pixels) const {
    const auto last = static_cast<float>(pixels - 1);
    float place = 0.5F * (begin + end) * last;
    if (count > 1) {
      const float step = (end - begin) * last / static_cast<float>(count - 1);
      // The last sample is not summed up from steps, whose rounding could take it outside the image.
      place = index == count - 1 ? end * last : begin * last + static_cast<float>(index) * step;
    }
    if (!(place >= 0 && place <= last)) return std::nullopt;
    if (mode == kNearest) place = std::round(place);
    const auto pixel = [&](float whole) { return std::min(static_cast<int64_t>(whole), pixels - 1); };
    return Neighbours{pixel(std::floor(place)), pixel(std::ceil(place)), place - std::floor(place)};
  }

  template <class T>
  void Sample(const Context& context, const Tensor& images, const Tensor& boxes, const int32_t* indices,
              Tensor& y) const {
    const int64_t channels = y.dim(1), rows = y.dim(2), columns = y.dim(3), height = images.dim(2),
                  width = images.dim(3);
    const auto blend = [](T low, T high, float fraction) {
      return fraction == 0 ? low : low + (high - low) * fraction;
    };
    context.ParallelFor(y.dim(0) * rows, 10.0 * static_cast<double>(channels * columns), [&](Chunk chunk) {
      for (int64_t line = chunk.begin; line < chunk.end; ++line) {
        const int64_t box = line / rows, row = line % rows;
        const auto corner = [&](int64_t i) { return static_cast<float>(boxes.data<T>()[4 * box + i]); };
        const auto down = Locate(corner(0), corner(2), row, rows, height);
        for (int64_t column = 0; column < columns; ++column) {
          const auto across = Locate(corner(1), corner(3), column, columns, width);
          const T* plane = images.data<T>() + indices[box] * channels * height * width;
          T* out = y.data<T>() + (box * channels * rows + row) * columns + column;
          for (int64_t channel = 0; channel < channels; ++channel) {
            const auto along = [&](int64_t at) {
              const T* pixels = plane + (channel * height + at) * width;
              return blend(pixels[across->low], pixels[across->high], across->fraction);
            };
            out[channel * rows * columns] =
                down && across ? blend(along(down->low), along(down->high), down->fraction) : outside;
          }
        }
      }
    });
  }

  void Run(Call& call) const {
    const Tensor& images = call.In(kImages);
    const std::span<const int32_t> indices = call.In(kImageIndices).values<int32_t>();
    for (const int32_t index : indices) {
      Require(index >= 0 && index < images.dim(0), "batch_indices holds {}, but there are {} images", index,
              images.dim(0));
    }
    Tensor y = call.Out(0);
    Dispatch<float, double>(y.type(),
                            [&]<class T> { Sample<T>(call.context(), images, call.In(kBoxes), indices.data(), y); });
  }
};

}  // namespace

Operators CropAndResizeOps() {
  static constexpr Operator kOperators[] = {
      Define<CropAndResize>("com.microsoft:CropAndResize", {.inputs = 4, .widen = Widen::kFloats})};
  return kOperators;
}

}  // namespace ortolan
