#include <algorithm>
#include <numeric>

#include "kernels/conv/int8_convolution.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"
#include "ops/nn/pool.h"
#include "ops/nn/sliding.h"
#include "ops/reduce/fold.h"

namespace ortolan {
namespace {

Sliding PoolingWindow(const Attributes& attributes) {
  Require(attributes.Has("kernel_shape"), "needs the attribute kernel_shape");
  return Sliding(attributes, Sliding::kMayOverhang);
}

// Channels-first images stay so if their lines are long enough to fill vectors.
Images ImagesToPool(const Context& context, const Tensor& x, const Sliding& sliding) {
  constexpr int64_t kLongLine = 96;
  const bool in_planes = x.type() == DataType::kFloat32 && x.rank() <= 4 &&
                         SuitsPlanes(ToWindow(sliding.Axes(x.shape(), sliding.kernel())));
  return in_planes || x.dim(-1) >= kLongLine ? Images::Of(context, x) : Images::ChannelsLastOf(context, x);
}

struct AveragePool {
  Sliding sliding;
  PoolProblem::Kind kind;

  AveragePool(const Attributes& attributes, PoolProblem::Kind plain_kind)
      : sliding(PoolingWindow(attributes)),
        kind(attributes.Flag("count_include_pad") ? PoolProblem::kAverageWithPadding : plain_kind) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io);
    io.Out(0).shape = sliding.OutputShape(io.Shape(0), ToDims(sliding.kernel()));
  }

  void Run(Call& call) const {
    const Images x = ImagesToPool(call.context(), call.In(0), sliding);
    PoolImages(call.context(), kind, x, sliding.Axes(x.tensor.shape(), sliding.kernel()), call.OutInOrder(0, x.order));
  }
};

struct MaxPool {
  Sliding sliding;
  bool column_major;

  explicit MaxPool(const Attributes& attributes)
      : sliding(PoolingWindow(attributes)), column_major(attributes.Flag("storage_order")) {}

  void Infer(Shapes& io) const {
    io.Out(1).type = DataType::kInt64;
    const DataType type = io.Out(0).type = io.Type(0);
    Require(IsFloat(type) || type == DataType::kInt8 || type == DataType::kUint8,
            "needs floating-point numbers, int8 or uint8, got {}", type);
    const Dims shape = sliding.OutputShape(io.Shape(0), ToDims(sliding.kernel()));
    io.Out(0).shape = shape;
    io.Out(1).shape = shape;
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const bool integers = IsInteger(call.In(0).type());
    if (integers && !call.Wants(1) && call.In(0).dim(1) >= 16 && sliding.kernel().size() <= Window::kAxes) {
      return RunOnBytes(call);
    }
    const Tensor input = integers ? Converted(context, call.In(0), DataType::kFloat32) : call.In(0);
    const Images x = call.Wants(1) ? Images::ChannelsLastOf(context, input) : ImagesToPool(context, input, sliding);
    const WindowAxes axes = sliding.Axes(input.shape(), sliding.kernel());
    const Tensor y =
        integers ? Tensor(input.type(), call.OutShape(0), x.order, context.memory()) : call.OutInOrder(0, x.order);
    if (call.Wants(1)) {
      const Tensor indices = call.OutInOrder(1, x.order);
      FindMaxima(context, x, axes, y, indices);
      NumberThroughTensor(context, x, indices);
    } else {
      PoolImages(context, PoolProblem::kMax, x, axes, y);
    }
    if (integers) ConvertInto(context, y, call.OutInOrder(0, x.order));
  }

  // Vectors run along the channels, so this is for images that have many.
  void RunOnBytes(Call& call) const {
    const Images x = Images::ChannelsLastOf(call.context(), call.In(0));
    const QuantParams params = {.is_signed = IsSigned(x.tensor.type())};
    MaxPoolInt8(call.context(), {reinterpret_cast<const uint8_t*>(x.tensor.raw()), x.count, params}, x.channels,
                ToWindow(sliding.Axes(x.tensor.shape(), sliding.kernel())),
                reinterpret_cast<uint8_t*>(call.OutInOrder(0, x.order).raw()));
  }

  // Turns numbers of pixels into places in the whole input, as if that lay channels-first.
  void NumberThroughTensor(const Context& context, const Images& x, Tensor indices) const {
    const int64_t outputs = indices.SizeOfAxes(2, indices.rank());
    context.ParallelFor(x.count * outputs, static_cast<double>(10 + 2 * x.channels), [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        int64_t* places = indices.data<int64_t>() + item * x.channels;
        if (places[0] < 0) continue;
        for (int64_t channel = 0, plane = item / outputs * x.channels; channel < x.channels; ++channel, ++plane) {
          places[channel] =
              plane * x.pixels + (column_major ? ColumnMajor(places[channel], x.tensor) : places[channel]);
        }
      }
    });
  }

  static int64_t ColumnMajor(int64_t pixel, const Tensor& x) {
    int64_t number = 0;
    for (int64_t axis = x.rank(); axis-- > 2; pixel /= x.dim(axis)) number = number * x.dim(axis) + pixel % x.dim(axis);
    return number;
  }
};

struct GlobalPool {
  PoolProblem::Kind kind;
  bool widens;

  GlobalPool(const Attributes& attributes, PoolProblem::Kind kind)
      : kind(kind), widens(attributes.Flag("ortolan_widens")) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = widens && IsHalfFloat(io.Type(0)) ? DataType::kFloat32 : CommonFloatType(io);
    Dims shape = BatchAndChannels(io);
    std::fill(shape.begin() + 2, shape.end(), 1);
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const {
    const Tensor& x = call.In(0);
    // As in ReduceMean, which takes this operator's place in fused loops.
    if (x.size() == 0 && kind == PoolProblem::kAverage) return Zero(call.context(), call.Out(0));
    // Pooling gives each window to one thread, whereas a reduction divides a large one among them.
    constexpr int64_t kMostPooledPixels = 1024;
    const bool large = x.type() == DataType::kFloat32 && x.size() > kMostPooledPixels * x.dim(0) * x.dim(1);
    if (!IsNarrowFloat(x.type()) && !large) {
      return PoolWholeImages(call.context(), kind, Images::Of(call.context(), x), call.Out(0));
    }
    Shape axes(x.rank() - 2);
    std::iota(axes.begin(), axes.end(), 2);
    const Reduction reduction = {kind == PoolProblem::kMax ? Fold::kMax : Fold::kSum,
                                 kind == PoolProblem::kAverage ? Reduction::kMean : Reduction::kAsItIs,
                                 DataType::kFloat32, call.OutType(0)};
    call.Set(0, Reduced(call.context(), x, axes, reduction));
  }
};

// The p-norm, from an operator that sums.
bool LowerLpPool(Patch& patch, std::string_view sum) {
  const double p =
      patch.opset() < 2 ? patch.attributes().Float("p", 2) : static_cast<double>(patch.attributes().Int("p", 2));
  Require(p > 0, "p must be positive, got {}", p);
  const Wire input = patch.In(0);
  const Wire x = AtLeastFloat32(input);
  const auto power = [&](Wire base, double exponent) {
    if (exponent == 1) return base;
    return exponent == 0.5 ? patch.Op("Sqrt", {base}) : patch.Op("Pow", {base, patch.Scalar(exponent, x)});
  };
  const Wire sums = patch.Op(sum, {p == 2 ? x * x : power(patch.Op("Abs", {x}), p)}, patch.attributes());
  return patch.Replace(InTypeOf(power(sums, 1 / p), input));
}

struct MaxUnpool {
  Sliding sliding;

  explicit MaxUnpool(const Attributes& attributes) : sliding(PoolingWindow(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonFloatType(io, 0, 0);
    Dims shape = io.Shape(0);
    sliding.Check(shape, ToDims(sliding.kernel()));
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      const WindowAxis along = sliding.Declared(axis - 2);
      shape[axis] = io.Has(2) ? Dim::UnknownSize()
                              : (shape[axis] - 1) * along.stride + along.kernel - along.pad_before - along.pad_after;
    }
    if (io.Has(2)) {
      io.Out(0).shape = shape;
      const Dims wanted = io.Contents(2);
      Require(wanted.size() == shape.size() && MayEqual(wanted[0], shape[0]) && MayEqual(wanted[1], shape[1]),
              "output_shape {} must have the rank, batch and channels of the input {}", wanted, io.Shape(0));
      shape = wanted;
    }
    for (const Dim& size : shape) Require(MayBeAtLeast(size, 0), "the output's shape would be {}", shape);
    io.Out(0).shape = std::move(shape);
    Require(io.Type(1) == DataType::kInt64, "the indices must be int64, got {}", io.Type(1));
    RequireShape(io, 1, "the indices", io.Shape(0));
  }

  void Run(Call& call) const {
    Tensor y = call.Out(0);
    Zero(call.context(), y);
    const std::span<const int64_t> indices = call.In(1).values<int64_t>();
    Dispatch<float, double>(y.type(), [&]<class T> {
      const T* value = call.In(0).data<T>();
      const std::span<T> results = y.values<T>();
      // In order, since the last of two equal indices counts.
      for (const int64_t index : indices) {
        Require(index >= 0 && index < y.size(), "index {} is outside 0..{} of the output", index, y.size() - 1);
        results[index] = *value++;
      }
    });
  }
};

}  // namespace

Operators PoolingOps() {
  constexpr Traits kPool = {.strided = 1, .widen = Widen::kFloats};
  constexpr Traits kGlobal = {.strided = 1, .halves = Halves::kReduces};
  static constexpr Operator kOperators[] = {
      Define<AveragePool, PoolProblem::kAverage>("AveragePool", kPool),
      Define<AveragePool, PoolProblem::kSum>("ortolan:SumPool", kPool),
      Define<MaxPool>("MaxPool", {.outputs = {1, 2}, .strided = 1, .widen = Widen::kFloats}),
      Define<GlobalPool, PoolProblem::kAverage>("GlobalAveragePool", kGlobal),
      Define<GlobalPool, PoolProblem::kMax>("GlobalMaxPool", kGlobal),
      Define<GlobalPool, PoolProblem::kSum>("ortolan:GlobalSumPool", kGlobal),
      Decompose(
          "LpPool", [](Patch& patch) { return LowerLpPool(patch, "ortolan:SumPool"); },
          "Abs Cast CastLike Mul Pow Sqrt ortolan:SumPool"),
      Decompose(
          "GlobalLpPool", [](Patch& patch) { return LowerLpPool(patch, "ortolan:GlobalSumPool"); },
          "Abs Cast CastLike Mul Pow Sqrt ortolan:GlobalSumPool"),
      Define<MaxUnpool>("MaxUnpool", {.inputs = {2, 3}, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
