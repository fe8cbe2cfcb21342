#include "providers/cpu/ops/packed_int8.h"

#include <numeric>

#include "kernels/operations.h"
#include "ops/common/tensors.h"
#include "ops/linear/matmul.h"

namespace ortolan {
namespace {

constexpr Traits kTraits = {.inputs = {1, 4}, .strided = 0b11};
constexpr Operator kByteConvRecord = {"cpu:ByteConv", kTraits}, kByteLinearRecord = {"cpu:ByteLinear", kTraits};

const uint8_t* BytesOf(const Tensor& tensor) { return reinterpret_cast<const uint8_t*>(tensor.raw()); }

template <class T>
const T* DataOrNull(const Tensor& tensor) {
  return tensor ? tensor.data<T>() : nullptr;
}

DataType ResultType(const ByteEpilogue& epilogue, bool has_residual) {
  if (epilogue.output == ByteEpilogue::kSums) return DataType::kInt32;
  if (epilogue.output == ByteEpilogue::kFloats) return DataType::kFloat32;
  return (has_residual ? epilogue.total_grid : epilogue.grid).is_signed ? DataType::kInt8 : DataType::kUint8;
}

}  // namespace

ByteLayer PackedBytes::Pack(const Context& context, std::optional<Convolution> convolution, const Tensor& weights,
                            const Tensor& zeros, bool small_inputs) {
  const Shape& shape = weights.shape();
  const int64_t groups = convolution ? convolution->groups() : 1, output_axis = convolution ? 0 : 1;
  const ByteWeights view = {.data = BytesOf(weights),
                            .is_signed = IsSigned(weights.type()),
                            .groups = groups,
                            .outputs = shape[output_axis] / groups,
                            .inputs = shape[1 - output_axis],
                            .output_stride = weights.stride(output_axis),
                            .input_stride = weights.stride(1 - output_axis),
                            .zeros = zeros.data<int32_t>(),
                            .small_inputs = small_inputs};
  const Window window = convolution ? convolution->WindowFor(Shape(shape.size(), 0), shape) : Window();
  return {std::move(convolution), shape, std::make_shared<ByteFilter>(context, view, window)};
}

Wire PackedBytes::Add(Patch& patch, ByteLayer layer, const Wires& inputs) {
  const Operator& record = layer.convolution ? kByteConvRecord : kByteLinearRecord;
  return patch.Op(record, Share(new PackedBytes(std::move(layer))), inputs);
}

std::shared_ptr<const Operation> PackedBytes::WithTail(Tail tail) const {
  ByteLayer layer = layer_;
  layer.tail = std::move(tail);
  return Share(new PackedBytes(std::move(layer)));
}

void PackedBytes::Infer(Shapes& io) const {
  const bool has_residual = io.Has(ByteLayer::kResidual);
  io.Out(0).type = ResultType(layer_.epilogue, has_residual);
  const Dims &x = io.Shape(ByteLayer::kX), weights = ToDims(layer_.weights_shape);
  Dims shape = layer_.convolution ? layer_.convolution->OutputShape(x, weights) : MatMulShape(x, weights);
  if (has_residual) {
    io.Guard(MayEqual(io.Shape(ByteLayer::kResidual), shape));
    if (layer_.epilogue.output == ByteEpilogue::kFloats) {
      Require(io.Type(ByteLayer::kResidual) == DataType::kFloat32, "cannot add {} to float32", io.In(1));
    }
  }
  io.Out(0).shape = std::move(shape);
}

void PackedBytes::Run(Call& call) const {
  const Tensor& given = call.In(ByteLayer::kX);
  Shape order(given.rank());
  std::iota(order.begin(), order.end(), 0);
  Window window;
  if (layer_.convolution) {
    order = ChannelsLast(given.rank());
    window = layer_.convolution->WindowFor(given.shape(), layer_.weights_shape);
  }
  // Each row of a matrix is an image of one pixel.
  const int64_t images = layer_.convolution ? given.dim(0) : given.size() / layer_.filter->inputs();
  const Tensor x = DenseInOrder(call.context(), given, order);
  const Grid grid = {call.Has(ByteLayer::kScale) ? *call.In(ByteLayer::kScale).data<float>() : 1,
                     call.Has(ByteLayer::kZero) ? static_cast<int32_t>(ToInteger(call.In(ByteLayer::kZero))) : 0,
                     IsSigned(x.type())};
  Destination to = MakeDestination(call, order);
  ByteEpilogue epilogue = layer_.epilogue;
  epilogue.offsets = DataOrNull<int32_t>(layer_.offsets);
  epilogue.weight_scales = DataOrNull<float>(layer_.weight_scales);
  epilogue.bias = DataOrNull<float>(layer_.tail.bias);
  epilogue.activation = layer_.tail.activation;
  epilogue.residual = to.residual ? to.residual.raw() : nullptr;
  call.context().Note(layer_.filter->depthwise() ? "int8 depthwise" : "int8 GEMM",
                      Operations(to.output.size() / columns(), ElementCount(layer_.weights_shape)));
  ConvolveBytes(call.context(), {BytesOf(x), images, grid}, window, *layer_.filter, to.output.raw(), epilogue);
}

}  // namespace ortolan
