#include <algorithm>

#include "kernels/index_range.h"
#include "ops/common/family.h"
#include "ops/image/sampling.h"
#include "ops/linear/matmul.h"
#include "ops/nn/conv.h"
#include "ops/nn/fold.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

// Each input pixel is a window on the output. One matrix product gives the values of all its taps, and Fold adds them.
struct ConvTranspose {
  Sliding sliding;
  int64_t groups;
  Shape output_padding, output_shape;

  explicit ConvTranspose(const Attributes& attributes)
      : sliding(attributes),
        groups(GroupCount(attributes, "group")),
        output_padding(BoundedInts(attributes, "output_padding", 0)),
        output_shape(BoundedInts(attributes, "output_shape", 0)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    const Dims &x = io.Shape(0), &weights = io.Shape(1, io.Rank(0));
    Require(x.size() >= 3, "needs an input of shape [batch, channels, size, ...], got {}", x);
    sliding.Check(x, Spatial(weights));
    const size_t axes = x.size() - 2;
    Require(MayEqual(x[1], weights[0]), "the input {} has {} channels, but the weights {} take {}", x, x[1], weights,
            weights[0]);
    Require(!x[1].known() || x[1].value() % groups == 0, "{} channels do not divide into {} groups", x[1], groups);
    Require(output_padding.empty() || output_padding.size() == axes, "output_padding is {}, but needs {} values",
            output_padding, axes);
    Require(output_shape.empty() || output_shape.size() == axes || output_shape.size() == x.size(),
            "output_shape is {}, but needs {} values", output_shape, axes);
    Dims shape = {x[0], weights[1] * groups};
    for (size_t axis = 0; axis < axes; ++axis) {
      const WindowAxis along = sliding.Declared(axis);
      const Dim whole = Unpadded(axis, x[axis + 2], weights[axis + 2]);
      if (!output_shape.empty()) {
        shape.push_back(output_shape[output_shape.size() - axes + axis]);
      } else {
        shape.push_back(sliding.same() ? x[axis + 2] * along.stride : whole - along.pad_before - along.pad_after);
      }
      Require(MayBeAtLeast(shape.back(), 0), "the pads take more than the {} positions of axis {} of the output", whole,
              axis + 2);
      Require(MayBeAtLeast(kMaxElements, whole), "axis {} of the output would have {} positions", axis + 2, whole);
    }
    io.Out(0).shape = shape;
    RequireShape(io, 2, "the bias", {shape[1]});
  }

  Dim Unpadded(size_t axis, const Dim& input, const Dim& kernel) const {
    const WindowAxis along = sliding.Declared(axis);
    return (input - 1) * along.stride + (kernel - 1) * along.dilation + 1 +
           (output_padding.empty() ? 0 : output_padding[axis]);
  }

  WindowAxes WindowsOn(const Shape& y, const Shape& x, const Shape& weights) const {
    WindowAxes axes;
    for (size_t axis = 0; axis + 2 < x.size(); ++axis) {
      WindowAxis along = sliding.Declared(axis);
      along.kernel = weights[axis + 2];
      along.input = y[axis + 2];
      along.output = x[axis + 2];
      if (sliding.same() || !output_shape.empty()) {
        const int64_t total = std::max<int64_t>(0, Unpadded(axis, along.output, along.kernel).value() - along.input);
        along.pad_before = sliding.auto_pad() == Sliding::kSameUpper ? total / 2 : total - total / 2;
      }
      axes.push_back(along);
    }
    return axes;
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Images x = Images::ChannelsLastOf(context, call.In(0));
    const Tensor& weights = call.In(1);
    Tensor y = call.OutInOrder(0, x.order);
    const int64_t channels = y.dim(1), pixels = y.SizeOfAxes(2, y.rank());
    int64_t started = 0;
    // Pixels get their bias just before they are added to, so that they are still in the cache.
    const auto start_up_to = [&](int64_t end) {
      if (end <= started) return;
      const Tensor part = y.Strided({end - started, channels}, {channels, 1}, started * channels);
      call.Has(2) ? Copy(context, call.In(2), part) : Zero(context, part);
      started = end;
    };
    if (x.tensor.size() == 0) return start_up_to(x.count * pixels);

    const WindowAxes axes = WindowsOn(y.shape(), x.tensor.shape(), weights.shape());
    const int64_t inputs = x.channels / groups, outputs = channels / groups, taps = Volume(axes, &WindowAxis::kernel);
    const bool depthwise = inputs == 1 && outputs == 1 && groups > 1;
    const Tensor by_tap = weights.Permuted(x.order);
    const Tensor matrices = depthwise ? Dense(context, Reshaped(context, by_tap, {groups, taps}).Permuted(Shape{1, 0}))
                                      : Dense(context, by_tap).ViewAs({groups, inputs, taps * outputs});
    const int64_t line_windows = x.pixels / axes[0].output, line_pixels = pixels / axes[0].input;
    ForEachStrip(
        context, x.count, axes[0].output, line_windows, taps * channels, [&](IndexRange images, IndexRange lines) {
          WindowAxes part = axes;
          const int64_t first_line = images.size() == 1 ? Narrow(part[0], lines) : 0;
          const int64_t first_pixel = images.begin * pixels + first_line * line_pixels;
          start_up_to(first_pixel + images.size() * part[0].input * line_pixels);
          const int64_t windows = lines.size() * line_windows;
          Tensor values = x.tensor.Strided({groups, images.size() * windows, inputs}, {inputs, x.channels, 1},
                                           (images.begin * x.pixels + lines.begin * line_windows) * x.channels);
          if (!depthwise) {
            const Tensor products = call.Temporary(y.type(), {groups, values.dim(1), taps * outputs});
            MultiplyMatrices(context, values, matrices, products);
            values = products;
          }
          Dispatch<float, double>(y.type(), [&]<class T> {
            T* sums = y.data<T>() + first_pixel * channels;
            if (depthwise) {
              return Fold<T>(context, {part, images.size(), channels, values.data<T>(), windows * channels, channels, 0,
                                       matrices.data<T>(), sums, channels});
            }
            for (int64_t group = 0; group < groups; ++group) {
              Fold<T>(context,
                      {part, images.size(), outputs, values.data<T>() + group * values.stride(0),
                       windows * taps * outputs, taps * outputs, outputs, nullptr, sums + group * outputs, channels});
            }
          });
        });
    start_up_to(x.count * pixels);
  }

  // Takes several whole images or some lines of one, so that the products stay in the caches.
  static void ForEachStrip(const Context& context, int64_t images, int64_t lines, int64_t line_windows,
                           int64_t window_values, FunctionRef<void(IndexRange images, IndexRange lines)> body) {
    constexpr int64_t kValuesPerThread = 1 << 17, kLeastWindows = 384;
    const int64_t windows = std::max(kLeastWindows, kValuesPerThread * context.threads() / window_values);
    const int64_t strip = CeilDivide(windows, line_windows), together = std::max<int64_t>(1, strip / lines);
    for (int64_t image = 0; image < images; image += together) {
      for (int64_t part = 0, parts = std::max<int64_t>(1, lines / strip); part < parts; ++part) {
        context.CheckStop();
        body({image, std::min(images, image + together)}, PartOf(lines, parts, part));
      }
    }
  }

  // Leaves only some windows, and the positions that they reach. Returns the first of those.
  static int64_t Narrow(WindowAxis& axis, IndexRange windows) {
    const int64_t start = windows.begin * axis.stride - axis.pad_before;
    const int64_t span = (windows.size() - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    const IndexRange reached = Within({start, start + span}, {0, axis.input});
    axis.pad_before = reached.begin - start;
    axis.input = reached.size();
    axis.output = windows.size();
    return reached.begin;
  }
};

struct Col2Im {
  Sliding sliding;

  explicit Col2Im(const Attributes& attributes) : sliding(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(0);
    Require(io.Type(0) != DataType::kString, "cannot add strings");
    const Dims& columns = io.Shape(0, 3);
    const Dims image = io.Contents(1), block = io.Contents(2);
    Dims shape = {columns[0], 0};
    shape.append(image.begin(), image.end());
    for (const Dim& size : image) {
      Require(MayBeAtLeast(size, 0) && MayBeAtLeast(kMaxElements, size), "image_shape cannot be {}", image);
    }
    const Dims windows = sliding.OutputShape(shape, block);
    shape[1] = FloorDivide(columns[1], Product(block));
    Require(MayEqual(shape[1] * Product(block), columns[1]) && MayEqual(Product(Spatial(windows)), columns[2]),
            "an image {} has {} blocks {}, so the input must be [batch, channels * {}, {}], got {}", image,
            Spatial(windows), block, Product(block), Product(Spatial(windows)), columns);
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Shape& shape = call.OutShape(0);
    const WindowAxes axes = sliding.Axes(shape, ToIntegers(call.In(2)));
    const auto fold = [&](const Tensor& x) {
      Tensor y = x.type() == call.OutType(0) ? call.Out(0) : call.Temporary(x.type(), shape);
      const Tensor values = Dense(context, x);
      Dispatch<float, double, uint64_t>(
          x.type(), [&]<class T> { FoldPlanes(context, axes, shape[0] * shape[1], values.data<T>(), y.data<T>()); });
      return y;
    };
    const Tensor& x = call.In(0);
    call.Set(0, IsInteger(x.type()) ? fold(Converted(context, x, DataType::kUint64)) : OnReals(context, x, fold));
  }
};

}  // namespace

Operators TransposedConvolutionOps() {
  static constexpr Operator kOperators[] = {
      Define<ConvTranspose>("ConvTranspose",
                            {.inputs = {2, 3}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
      Define<Col2Im>("Col2Im", {.inputs = 3, .strided = 1}),
  };
  return kOperators;
}

}  // namespace ortolan
