#include <algorithm>

#include "kernels/conv/fast/methods.h"
#include "kernels/conv/fast/planar_kernels.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/operands.h"

namespace ortolan {
namespace {

// How far the last tap is from the first in a plane.
int64_t Reach(const WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation / axis.stride; }

// One convolution. A task copies the inputs of one band to planes, and hands them to the kernel.
class Bands {
 public:
  Bands(const PackedFilter& filter, const ConvolutionProblem& problem, int threads)
      : filter_(filter),
        problem_(problem),
        height_(problem.window.axes[1]),
        width_(problem.window.axes[2]),
        channels_(filter.layout.input_channels()),
        planes_(height_.stride * width_.stride * channels_),
        images_(problem.batch * problem.window.axes[0].output) {
    // The planes take an eighth of the level-2 cache. A band has a few rows, which share lines of the input.
    constexpr int64_t kFewestColumns = 64, kMostPixels = 1024, kFewRows = 4;
    const int64_t room = CoreCaches().level2 / 8 / kFloatBytes / planes_, few = std::min(height_.output, kFewRows);
    const int64_t share = threads > 1 ? images_ * height_.output * width_.output / (4 * threads) : kMostPixels;
    const int64_t pixels = std::clamp(share, 2 * kFewestColumns, kMostPixels);
    const int64_t most_columns = std::min(pixels / few, room / (few + Reach(height_)) - Reach(width_));
    across_ = CeilDivide(width_.output, std::max(kFewestColumns, most_columns));
    const int64_t columns = CeilDivide(width_.output, across_);
    pitch_ = columns + Reach(width_);
    down_ =
        CeilDivide(height_.output, std::max<int64_t>(1, std::min(pixels / columns, room / pitch_ - Reach(height_))));
    plane_ = ScratchStride((CeilDivide(height_.output, down_) + Reach(height_)) * pitch_ + kMostLanes);
  }

  void Run(const Context& context) const {
    const FilterLayout& layout = filter_.layout;
    const int64_t depth = layout.inputs * layout.taps, outputs = layout.output_channels();
    const Scratch<int32_t> offsets(context, depth);
    ListOffsets(offsets.data());
    const Scratch<float> planes(context, planes_ * plane_, context.threads());
    const int64_t row_step = width_.output * outputs, bands = down_ * across_;
    const double pixels = static_cast<double>(height_.output * width_.output) / static_cast<double>(bands);
    context.ParallelFor(images_ * bands, pixels * static_cast<double>(8 + layout.size() / 16), [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t image = item / bands;
        const IndexRange rows = PartOf(height_.output, down_, item % bands / across_);
        const IndexRange columns = PartOf(width_.output, across_, item % across_);
        Fill(image, rows, columns.begin, planes.data(chunk.thread));
        const int64_t at = (image * height_.output + rows.begin) * row_step + columns.begin * outputs;
        const PlanarBand band = {.planes = planes.data(chunk.thread),
                                 .offsets = offsets.data(),
                                 .depth = depth,
                                 .groups = layout.groups,
                                 .group_step = layout.inputs * plane_,
                                 .outputs = layout.outputs,
                                 .weights = reinterpret_cast<const float*>(filter_.data),
                                 .rows = rows.size(),
                                 .columns = columns.size(),
                                 .pitch = pitch_,
                                 .y = problem_.y + at,
                                 .row_step = row_step,
                                 .epilogue = problem_.epilogue.At(at, 0),
                                 .next = InputsAfter(image, rows, columns)};
        Kernels<PlanarKernels>(isa()).convolve(band);
        const int64_t together = across_ == 1 ? band.rows : 1;
        for (int64_t row = 0; row < band.rows; row += together) {
          FinishEpilogue(band.epilogue.At(row * row_step, 0), band.y + row * row_step, together * band.columns, outputs,
                         outputs, isa());
        }
      }
    });
  }

 private:
  Isa isa() const { return filter_.layout.matrices.isa; }

  // The planes go by vertical phase, then by horizontal phase, and then by channel.
  void ListOffsets(int32_t* offsets) const {
    int32_t* next = offsets;
    for (int64_t down = 0; down < height_.kernel * height_.dilation; down += height_.dilation) {
      for (int64_t across = 0; across < width_.kernel * width_.dilation; across += width_.dilation) {
        const int64_t phase = down % height_.stride * width_.stride + across % width_.stride;
        *next++ =
            static_cast<int32_t>(phase * channels_ * plane_ + down / height_.stride * pitch_ + across / width_.stride);
      }
    }
    const FilterLayout& layout = filter_.layout;
    for (int64_t i = layout.taps; i < layout.inputs * layout.taps; ++i) {
      offsets[i] = offsets[i - layout.taps] + static_cast<int32_t>(plane_);
    }
  }

  // What the band after this one reads, if it is as large. Below the last band, that is the next strip or image.
  PlanarBand::Runs InputsAfter(int64_t image, IndexRange rows, IndexRange columns) const {
    const bool wraps = columns.end == width_.output, planar = problem_.plane_step > 0;
    const int64_t pixel_bytes = (planar ? 1 : channels_) * kFloatBytes;
    // Unsigned, so that positions far out in the padding wrap around.
    const uintptr_t top = Position(height_, wraps ? rows.end : rows.begin, 0),
                    left = Position(width_, wraps ? 0 : columns.end, 0);
    const uintptr_t start =
        static_cast<uintptr_t>(image) * ImageSize() * kFloatBytes + (top * width_.input + left) * pixel_bytes;
    return {reinterpret_cast<uintptr_t>(problem_.x) + start,
            pitch_ * width_.stride * pixel_bytes,
            ImageSize() > 0 ? (rows.size() + Reach(height_)) * height_.stride : 0,
            ImageSize() > 0 ? width_.input * pixel_bytes : 0,
            planar ? channels_ : 1,
            problem_.plane_step * kFloatBytes};
  }

  int64_t ImageSize() const {
    return channels_ * (problem_.plane_step > 0 ? problem_.plane_step : Volume(problem_.window, &WindowAxis::input));
  }

  void Fill(int64_t image, IndexRange rows, int64_t column, float* planes) const {
    const WindowAxis& depth = problem_.window.axes[0];
    const int64_t z = Position(depth, image % depth.output, 0), lines = rows.size() + Reach(height_);
    const int64_t phase_planes = width_.stride * channels_, pixel_step = problem_.plane_step > 0 ? 1 : channels_;
    const int64_t image_size = ImageSize();
    for (int64_t line = 0; line < lines; ++line) {
      for (int64_t phase = 0; phase < height_.stride; ++phase) {
        const int64_t y = Position(height_, rows.begin + line, 0) + phase;
        float* to = planes + phase * phase_planes * plane_ + line * pitch_;
        if (IsOnImage(depth, z) && IsOnImage(height_, y) && width_.input > 0) {
          const int64_t start = image / depth.output * image_size + (z * height_.input + y) * width_.input * pixel_step;
          FillLine(problem_.x + start, Position(width_, column, 0), to);
        } else {
          for (int64_t plane = 0; plane < phase_planes; ++plane) std::fill_n(to + plane * plane_, pitch_, 0.0F);
        }
      }
    }
    for (int64_t plane = 0; plane < planes_; ++plane)
      std::fill_n(planes + plane * plane_ + lines * pitch_, kMostLanes, 0.0F);
  }

  // Spreads a line of the image, from position `first` on, over the planes of all horizontal phases.
  void FillLine(const float* x, int64_t first, float* to) const {
    const int64_t stride = width_.stride;
    const int64_t channel_step = std::max<int64_t>(1, problem_.plane_step);
    const int64_t pixel_step = problem_.plane_step > 0 ? 1 : channels_;
    const IndexRange inside =
        Within({StepsBelow(-first, stride), StepsBelow(width_.input - first - stride + 1, stride)}, {0, pitch_});
    for (const IndexRange edge : {IndexRange{0, inside.begin}, {inside.end, pitch_}}) {
      for (int64_t column = edge.begin; column < edge.end; ++column) {
        float* value = to + column;
        for (int64_t at = first + column * stride; at < first + (column + 1) * stride; ++at) {
          for (int64_t channel = 0; channel < channels_; ++channel, value += plane_) {
            *value = IsOnImage(width_, at) ? x[at * pixel_step + channel * channel_step] : 0;
          }
        }
      }
    }
    if (inside.size() == 0) return;
    x += (first + inside.begin * stride) * pixel_step;
    to += inside.begin;
    if (problem_.plane_step == 0) return Split(x, inside.size(), stride * channels_, to, plane_);
    for (int64_t channel = 0; channel < channels_; ++channel) {
      Split(x + channel * channel_step, inside.size(), stride, to + channel * plane_, channels_ * plane_);
    }
  }

  // Transposes `count` dense runs of `length` floats, to rows that are `step` apart.
  void Split(const float* from, int64_t count, int64_t length, float* to, int64_t step) const {
    if (length == 2) return Kernels<PlanarKernels>(isa()).deinterleave(from, count, to, to + step);
    Kernels<FloatKernels>(isa()).copy({from, length, count, 1, length}, to, step);
  }

  const PackedFilter& filter_;
  const ConvolutionProblem& problem_;
  const WindowAxis &height_, &width_;
  int64_t channels_, planes_, images_;
  int64_t across_, down_;  // The numbers of bands.
  int64_t pitch_, plane_;  // The floats in a row of a plane, and in a plane.
};

void PackPlanar(const Context& /*context*/, const Filter& filter, const FilterLayout& /*layout*/, std::byte* to) {
  filter.ForEachPiece([&](const FilterPiece& piece) {
    for (int64_t output = piece.outputs.begin; output < piece.outputs.end; ++output) {
      std::copy_n(piece.WeightsOf(output), piece.depth(),
                  reinterpret_cast<float*>(to) + (output * filter.inputs + piece.inputs.begin) * filter.taps);
    }
  });
}

}  // namespace

constinit const ConvolutionMethod kPlanarConvolution = {
    [](const FilterLayout& layout) { return layout.size() * kFloatBytes; }, PackPlanar,
    [](const Context& context, const PackedFilter& filter, const ConvolutionProblem& problem) {
      Bands(filter, problem, context.threads()).Run(context);
    }};

std::optional<Candidate> PlanarCandidate(const Filter& filter, const Window& window, Isa isa) {
  constexpr int64_t kLargestSetting = 1 << 12, kMostFloats = 1 << 17;
  const auto& [depth, height, width] = window.axes;
  // With a stride, each phase must have a tap.
  const auto suits = [](const WindowAxis& axis) {
    return std::max(axis.kernel, axis.dilation) <= kLargestSetting && axis.stride <= axis.kernel &&
           (axis.stride == 1 || axis.dilation == 1);
  };
  const int64_t inputs = filter.groups * filter.inputs, outputs = filter.groups * filter.outputs;
  if (inputs == 0 || inputs > kLargestSetting || outputs == 0 || outputs > PlanarBand::kMostChannels ||
      depth.kernel != 1 || !suits(height) || !suits(width)) {
    return std::nullopt;
  }
  // The planes of the smallest band must stay in the cache.
  const int64_t lanes = LanesOf(isa), line_floats = inputs * width.stride * (4 * lanes + Reach(width));
  if (line_floats > kMostFloats / (height.stride * (1 + Reach(height)))) return std::nullopt;

  // A tile multiplies each vector that it loads at least twice in the time of the load, which is rarely aligned.
  const auto per_lane = [&](int64_t count) { return static_cast<double>(count) / static_cast<double>(lanes); };
  double products = per_lane(filter.groups * std::max<int64_t>(filter.outputs, 2) * filter.inputs * filter.taps);
  if (height.output > 0 && width.output > 0) {
    const auto rows = static_cast<double>(height.output), columns = static_cast<double>(width.output);
    products *= (rows * columns + (rows - 1) * static_cast<double>(Reach(width)) + static_cast<double>(lanes)) /
                (rows * columns);
  }
  // An image of a few channels comes from the caller, channels-first, and needs only to be copied.
  constexpr double kTransposeCycles = 5;  // For each vector.
  const int64_t transposed =
      (inputs <= 4 && width.stride <= 2 ? 0 : height.stride * CeilDivide(width.stride * inputs, lanes)) +
      (outputs == 1 ? 0 : CeilDivide(outputs, lanes));
  FilterLayout layout = {FilterLayout::kPlanar, filter.groups, filter.outputs, filter.inputs, filter.taps};
  layout.matrices.isa = isa;
  return Candidate{layout, 2 + products + kTransposeCycles * static_cast<double>(transposed)};
}

}  // namespace ortolan
