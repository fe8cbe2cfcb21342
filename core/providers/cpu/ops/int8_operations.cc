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

}  // namespace ortolan
