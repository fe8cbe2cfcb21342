#include "providers/cpu/ops/int8_operations.h"

#include <algorithm>

#include "kernels/conv/int8_convolution.h"
#include "ops/math/elementwise.h"
#include "ops/nn/images.h"

namespace ortolan {

void Int8LookUp::Infer(Shapes& io) const { io.Out(0) = {io.In(1).type, io.In(0).shape}; }

void Int8LookUp::Run(Call& call) const {
  const uint8_t* table = BytesOf(call.In(1));
  const auto look_up = LookUpKernel();
  MapElements(call, {{call.In(0).type()}, call.OutType(0), 0.2}, [&](const Stretch& stretch) {
    look_up(table, stretch.In<uint8_t>(0), stretch.Out<uint8_t>(), stretch.count);
  });
}

void Int8Arithmetic::Infer(Shapes& io) const {
  io.Out(0).type = TypeOfLevels(result);
  InferBroadcast(io);
}

void Int8Arithmetic::Run(Call& call) const {
  Int8Combination how = {.multiplies = operation == ScalarOp::kMultiply,
                         .result = RequantizationOf(result, activation)};
  for (const size_t side : {0, 1}) {
    how.is_float[side] = !operands[side];
    const float divisor = how.multiplies && side == 0 ? 1 : result.scale;
    how.operands[side] = DequantizationOf(operands[side].value_or(QuantParams()), divisor);
  }
  if (operation == ScalarOp::kSubtract) how.operands[1].factor *= -1;
  const auto combine = Kernels<Int8ElementKernels>().combine;
  MapElements(call, {{call.In(0).type(), call.In(1).type()}, call.OutType(0), 0.4}, [&](const Stretch& stretch) {
    combine(how, stretch.inputs[0], stretch.inputs[1], stretch.Out<uint8_t>(), stretch.count);
  });
}

void Int8RowSoftmax::Infer(Shapes& io) const { io.Out(0) = {type, io.In(0).shape}; }

void Int8RowSoftmax::Run(Call& call) const {
  Tensor y = call.OutInPlace(0, 0);
  if (!y) y = call.Out(0);
  SoftmaxInt8(call.context(), softmax, BytesOf(call.In(0)), BytesOf(y), y.size() / y.dim(-1), y.dim(-1));
}

void Int8AveragePool::Infer(Shapes& io) const {
  io.Out(0).type = TypeOfLevels(result);
  Dims shape = BatchAndChannels(io);
  if (sliding) {
    shape = sliding->OutputShape(shape, ToDims(sliding->kernel()));
  } else {
    std::fill(shape.begin() + 2, shape.end(), 1);
    if (!keeps_axes) shape.resize(2);
  }
  io.Out(0).shape = std::move(shape);
}

void Int8AveragePool::Run(Call& call) const {
  const Images x = Images::ChannelsLastOf(call.context(), call.In(0));
  WindowAxes axes;
  if (sliding) {
    axes = sliding->Axes(x.tensor.shape(), sliding->kernel());
  } else {
    for (const int64_t size : Spatial(x.tensor.shape()))
      axes.push_back({.kernel = std::max<int64_t>(size, 1), .input = size});
  }
  Tensor y = sliding ? call.OutInOrder(0, x.order) : call.Out(0);
  AveragePoolInt8(call.context(), {BytesOf(x.tensor), x.count, input}, x.channels, ToWindow(axes), counts_padding,
                  result, BytesOf(y));
}

void InterleavePhases::Infer(Shapes& io) const {
  io.Out(0).type = io.In(0).type;
  Dims shape = io.Shape(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    shape[1] = FloorDivide(shape[1], axes[i].phases);
    shape[2 + i] = shape[2 + i] * axes[i].phases - axes[i].crop_before - axes[i].crop_after;
    Require(MayBeAtLeast(shape[2 + i], 0), "the pads remove more than the output has");
  }
  io.Out(0).shape = std::move(shape);
}

void InterleavePhases::Run(Call& call) const {
  const Tensor& x = call.In(0);
  const Shape& wanted = call.OutShape(0);
  // A view of the input as [batch, pixel, phase, pixel, phase, ..., channel].
  Shape shape = {x.dim(0)}, strides = {x.stride(0)}, whole = wanted;
  int64_t channels = x.dim(1);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    channels /= axes[i].phases;
    for (const int64_t size : {x.dim(2 + i), axes[i].phases}) shape.push_back(size);
    for (const int64_t stride : {x.stride(2 + i), channels * x.stride(1)}) strides.push_back(stride);
    whole[2 + i] = x.dim(2 + i) * axes[i].phases;
  }
  shape.push_back(channels);
  strides.push_back(x.stride(1));
  const Shape order = ChannelsLast(x.rank());
  Tensor y = whole == wanted ? call.OutInOrder(0, order) : Tensor(x.type(), whole, order, call.context().memory());
  Copy(call.context(), x.Strided(shape, strides), y.Permuted(order).ViewAs(shape));
  if (whole == wanted) return;
  for (int64_t i = 0; i < std::ssize(axes); ++i) y = y.Sliced(2 + i, axes[i].crop_before, wanted[2 + i]);
  call.Set(0, y);
}

}  // namespace ortolan
