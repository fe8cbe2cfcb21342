#include <algorithm>
#include <cmath>

#include "ops/common/family.h"
#include "ops/image/sampling.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct GridSample {
  enum Mode : uint8_t { kNearest, kLinear, kCubic };
  enum Padding : uint8_t { kZeros, kBorder, kReflection };

  Mode mode;
  Padding padding;
  bool align_corners;

  explicit GridSample(const Attributes& attributes)
      : mode(attributes.Choice<Mode>("mode", "linear", {"nearest", "linear", "cubic"})),
        padding(attributes.Choice<Padding>("padding_mode", "zeros", {"zeros", "border", "reflection"})),
        align_corners(attributes.Flag("align_corners")) {}

  static bool Lower(Patch& patch) {
    // The modes were called bilinear and bicubic before opset 20.
    Attributes attributes = patch.attributes();
    const std::string mode = attributes.String("mode", "");
    if (mode != "bilinear" && mode != "bicubic") return false;
    attributes.Set({"mode", mode.c_str() + 2});
    return patch.Upgrade(patch.Inputs(), attributes);
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    CommonFloatType(io, 1, 1);
    const Dims &x = io.Shape(0), &grid = io.Shape(1);
    Require(x.size() >= 3, "needs an input of shape [batch, channels, size, ...], got {}", x);
    RequireFewSampledAxes(x);
    Require(grid.size() == x.size() && MayEqual(grid[0], x[0]) && MayEqual(grid.back(), io.Rank(0) - 2),
            "the grid for an input {} must have its rank and batch, and {} coordinates last, got {}", x, x.size() - 2,
            grid);
    Dims shape = {x[0], x[1]};
    shape.append(grid.begin() + 1, grid.end() - 1);
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor &input = call.In(0), &grid = call.In(1);
    const auto sample = [&](const Tensor& any) {
      // With enough channels to fill a vector, transposing the image to channels-last is cheaper than sampling each
      // channel.
      constexpr int64_t kManyChannels = 16;
      const bool turn = any.dim(1) >= kManyChannels && grid.size() * 2 >= any.size() / any.dim(1) && mode != kNearest;
      const Images x = turn ? Images::ChannelsLastOf(context, any) : Images::Of(context, any);
      Tensor y = any.type() == input.type() ? call.OutInOrder(0, x.order)
                                            : Tensor(any.type(), call.OutShape(0), x.order, context.memory());
      const bool wide = (mode == kNearest ? grid.type() : any.type()) == DataType::kFloat64;
      const Tensor points = Converted(context, grid, wide ? DataType::kFloat64 : DataType::kFloat32);
      if (x.pixels == 0) {
        Zero(context, y);
      } else {
        Dispatch<float, double>(points.type(), [&]<class T> { Sample(context, x, points.data<T>(), y); });
      }
      return y;
    };
    call.Set(0, mode == kNearest ? sample(input) : OnReals(context, input, sample));
  }

  // Finds the neighbours of a block of points once, for all channels.
  template <class T>
  void Sample(const Context& context, const Images& x, const T* grid, Tensor y) const {
    constexpr int64_t kTableSize = 2048;
    const int64_t rank = y.rank() - 2, points = y.SizeOfAxes(2, y.rank()), planes = x.count / y.dim(0);
    const int64_t taps = int64_t{1} << (rank * mode),
                  block = std::min(points, CeilDivide(kTableSize, std::max<int64_t>(taps, 4)));
    const int64_t blocks = CeilDivide(points, block), size = SizeOf(y.type());
    const Scratch<int64_t> offset_tables(context, block * taps, context.threads());
    const Scratch<T> weight_tables(context, block * taps, context.threads());
    const double cycles = static_cast<double>(block * taps) * static_cast<double>(10 + planes + x.channels / 8);
    context.ParallelFor(y.dim(0) * blocks, cycles, [&](Chunk chunk) {
      int64_t* offsets = offset_tables.data(chunk.thread);
      T* weights = weight_tables.data(chunk.thread);
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t entry = item / blocks, first = item % blocks * block, count = std::min(block, points - first);
        const T* coordinates = grid + (entry * points + first) * rank;
        if (rank == 2 && mode == kLinear) {
          FindCorners(x.tensor, coordinates, count, offsets, weights);
        } else {
          FindNeighbours(x.tensor, coordinates, count, taps, offsets, weights);
        }
        for (int64_t image = entry * planes; image < (entry + 1) * planes; ++image) {
          const int64_t from = image * x.pixels * x.channels, to = (image * points + first) * x.channels;
          if (mode == kNearest) {
            PickPixels(context, y.type(), x.tensor.raw() + from * size, offsets, count, x.channels,
                       y.raw() + to * size);
          } else {
            Kernels<ChannelKernels<T>>().blend(x.tensor.data<T>() + from, {offsets, weights, taps}, count, x.channels,
                                               y.data<T>() + to);
          }
        }
      }
    });
  }

  template <class T>
  void FindNeighbours(const Tensor& x, const T* coordinates, int64_t count, int64_t taps, int64_t* offsets,
                      T* weights) const {
    for (int64_t i = 0; i < count; ++i) {
      Neighbours<T> neighbours(offsets + i * taps, weights + i * taps, 1);
      for (int64_t axis = x.rank(); axis-- > 2;)
        AddAxis(neighbours, *coordinates++, x.shape()[axis], x.strides()[axis]);
    }
  }

  // A faster form of the above for bilinear sampling, which nearly all models use.
  template <class T>
  void FindCorners(const Tensor& x, const T* coordinates, int64_t count, int64_t* offsets, T* weights) const {
    const int64_t height = x.dim(2), width = x.dim(3), line_step = x.stride(2), pixel_step = x.stride(3);
    for (int64_t i = 0; i < count; ++i) {
      const T across = Position(coordinates[2 * i], width), down = Position(coordinates[2 * i + 1], height);
      const int64_t left = FloorIndex(across), top = FloorIndex(down);
      const int64_t columns[] = {Offset(left, width, pixel_step), Offset(left + 1, width, pixel_step)};
      const T right_share = across - static_cast<T>(left), bottom_share = down - static_cast<T>(top);
      const auto add_line = [&](int64_t line, T share) {
        for (const int64_t column : columns) *offsets++ = (line | column) < 0 ? -1 : line + column;
        *weights++ = (1 - right_share) * share;
        *weights++ = right_share * share;
      };
      add_line(Offset(top, height, line_step), 1 - bottom_share);
      add_line(Offset(top + 1, height, line_step), bottom_share);
    }
  }

  int64_t Offset(int64_t index, int64_t size, int64_t step) const {
    return (index >= 0 && index < size ? index : Padded(index, size)) * step;
  }

  template <class T>
  T Position(T coordinate, int64_t size) const {
    const auto length = static_cast<T>(size);
    const T position = align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
    // Far outside the image only the border is read, so the coordinate is clamped before its fraction is taken.
    return padding == kBorder ? std::clamp<T>(position, -2, length + 1) : position;
  }

  template <class T>
  void AddAxis(Neighbours<T>& neighbours, T coordinate, int64_t size, int64_t step) const {
    const T position = Position(coordinate, size);
    const int64_t low = FloorIndex(position);
    const T fraction = position - static_cast<T>(low);
    const auto offset = [&](int64_t index) { return Offset(index, size, step); };
    if (mode == kNearest) {
      const bool up = fraction > T{0.5} || (fraction == T{0.5} && low % 2 != 0);
      neighbours.Add({offset(low + up)}, {1});
    } else if (mode == kLinear) {
      neighbours.Add({offset(low), offset(low + 1)}, {1 - fraction, fraction});
    } else {
      const auto weight = [&](T tap) { return CubicWeight<T>(tap - fraction, -0.75); };
      neighbours.Add({offset(low - 1), offset(low), offset(low + 1), offset(low + 2)},
                     {weight(-1), weight(0), weight(1), weight(2)});
    }
  }

  // The index that the padding mode maps an outside index to, or -1 for zero padding.
  int64_t Padded(int64_t index, int64_t size) const {
    if (padding == kZeros) return -1;
    if (padding == kBorder || size == 1) return index < 0 ? 0 : size - 1;
    const int64_t period = align_corners ? 2 * size - 2 : 2 * size, place = (index % period + period) % period;
    return place < size ? place : period - place - (align_corners ? 0 : 1);
  }
};

struct AffineGrid {
  bool align_corners;

  explicit AffineGrid(const Attributes& attributes) : align_corners(attributes.Flag("align_corners")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, 0, 0);
    const Dims& theta = io.Shape(0, 3);
    const int64_t rank = io.Known(theta[1]);
    Require((rank == 2 || rank == 3) && MayEqual(theta[2], rank + 1),
            "theta must be [batch, 2, 3] or [batch, 3, 4], got {}", theta);
    Dims shape = {theta[0]};
    for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(Dim::UnknownSize());
    shape.push_back(rank);
    io.Out(0).shape = shape;
    const Dims size = io.Contents(1);
    Require(std::ssize(size) == rank + 2 && MayEqual(size[0], theta[0]) &&
                std::ranges::all_of(size, [](const Dim& each) { return MayBeAtLeast(each, 0); }),
            "size must be the shape of a batch of images that suits theta {}, got {}", theta, size);
    std::copy(size.begin() + 2, size.end(), shape.begin() + 1);
    io.Out(0).shape = std::move(shape);
  }

  // From -1 to 1.
  double Coordinate(int64_t index, int64_t size) const {
    if (!align_corners) return static_cast<double>(2 * index + 1) / static_cast<double>(size) - 1;
    return size == 1 ? 0 : static_cast<double>(2 * index) / static_cast<double>(size - 1) - 1;
  }

  void Run(Call& call) const {
    Tensor y = call.Out(0);
    const int64_t rank = y.dim(-1), width = y.dim(-2), height = y.dim(-3), depth = rank == 3 ? y.dim(1) : 1;
    const Scratch<double> across(call.context(), width);
    for (int64_t i = 0; i < width; ++i) across.data()[i] = Coordinate(i, width);
    Dispatch<float, double>(y.type(), [&]<class T> {
      call.context().ParallelFor(y.size() / width / rank, static_cast<double>(50 + 2 * width * rank), [&](Chunk chunk) {
        for (int64_t line = chunk.begin; line < chunk.end; ++line) {
          for (int64_t row = 0; row < rank; ++row) {
            const T* theta = call.In(0).data<T>() + (line / height / depth * rank + row) * (rank + 1);
            const double base = theta[rank] + theta[1] * Coordinate(line % height, height) +
                                (rank == 3 ? theta[2] * Coordinate(line / height % depth, depth) : 0);
            const double slope = theta[0];
            T* points = y.data<T>() + line * width * rank + row;
            for (int64_t i = 0; i < width; ++i) points[i * rank] = static_cast<T>(base + slope * across.data()[i]);
          }
        }
      });
    });
  }
};

}  // namespace

Operators GridOps() {
  static constexpr Operator kOperators[] = {
      Define<GridSample>("GridSample", {.inputs = 2, .strided = 1}),
      Define<AffineGrid>("AffineGrid", {.inputs = 2, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
