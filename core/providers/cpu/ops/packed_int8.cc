#include "providers/cpu/ops/packed_int8.h"

#include <numeric>

#include "kernels/operations.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/linear/matmul.h"

namespace ortolan {
namespace {

constexpr Traits kTraits = {.inputs = 5, .strided = 0b11, .packed = 1 << Int8Layer::kWeights};
constexpr Operator kInt8ConvRecord = {"cpu:Int8Conv", kTraits}, kInt8LinearRecord = {"cpu:Int8Linear", kTraits};

const uint8_t* BytesOf(const Tensor& tensor) { return reinterpret_cast<const uint8_t*>(tensor.raw()); }

template <class T>
const T* DataOrNull(const Tensor& tensor) {
  return tensor ? tensor.data<T>() : nullptr;
}

DataType ResultType(const Int8Epilogue& epilogue, bool has_residual) {
  if (epilogue.output == Int8Epilogue::kSums) return DataType::kInt32;
  if (epilogue.output == Int8Epilogue::kFloats) return DataType::kFloat32;
  return (has_residual ? epilogue.total_params : epilogue.params).is_signed ? DataType::kInt8 : DataType::kUint8;
}

}  // namespace

Tensor PackedInt8::Pack(const Context& context, const Int8Layer& layer, const Tensor& weights, const Tensor& zeros,
                        bool small_inputs) {
  const std::optional<Convolution>& convolution = layer.convolution;
  const Shape& shape = weights.shape();
  const int64_t groups = convolution ? convolution->groups() : 1, output_axis = convolution ? 0 : 1;
  const Int8Weights view = {.data = BytesOf(weights),
                            .is_signed = IsSigned(weights.type()),
                            .groups = groups,
                            .outputs = shape[output_axis] / groups,
                            .inputs = shape[1 - output_axis],
                            .output_stride = weights.stride(output_axis),
                            .input_stride = weights.stride(1 - output_axis),
                            .zeros = zeros.data<int32_t>(),
                            .small_inputs = small_inputs};
  const Window window = convolution ? convolution->WindowFor(Shape(shape.size(), 0), shape) : Window();
  return PackedTensor(context, view, ChooseLayout(context, view, window));
}

Wire PackedInt8::Add(Patch& patch, Int8Layer layer, const Wires& inputs) {
  const Operator& record = layer.convolution ? kInt8ConvRecord : kInt8LinearRecord;
  return patch.Op(record, Share(new PackedInt8(std::move(layer))), inputs);
}

std::shared_ptr<const Operation> PackedInt8::WithEpilogue(FusedEpilogue fused) const {
  Int8Layer layer = layer_;
  layer.fused = std::move(fused);
  return Share(new PackedInt8(std::move(layer)));
}

void PackedInt8::Infer(Shapes& io) const {
  const bool has_residual = io.Has(Int8Layer::kResidual);
  io.Out(0).type = ResultType(layer_.epilogue, has_residual);
  const Dims &x = io.Shape(Int8Layer::kX), weights = ToDims(layer_.weights_shape);
  Dims shape = layer_.convolution ? layer_.convolution->OutputShape(x, weights) : MatMulShape(x, weights);
  if (has_residual) {
    io.Guard(MayEqual(io.Shape(Int8Layer::kResidual), shape));
    if (layer_.epilogue.output == Int8Epilogue::kFloats) {
      Require(io.Type(Int8Layer::kResidual) == DataType::kFloat32, "cannot add {} to float32", io.In(1));
    }
  }
  io.Out(0).shape = std::move(shape);
}

void PackedInt8::Run(Call& call) const {
  const Tensor& given = call.In(Int8Layer::kX);
  const Int8Filter filter = AsPacked<Int8Layout>(call.In(Int8Layer::kWeights));
  Shape order(given.rank());
  std::iota(order.begin(), order.end(), 0);
  Window window;
  if (layer_.convolution) {
    order = ChannelsLast(given.rank());
    window = layer_.convolution->WindowFor(given.shape(), layer_.weights_shape);
  }
  // Each row of a matrix is an image of one pixel.
  const int64_t images = layer_.convolution ? given.dim(0) : given.size() / filter.layout.inputs();
  const Tensor x = DenseInOrder(call.context(), given, order);
  const QuantParams params = {
      call.Has(Int8Layer::kScale) ? *call.In(Int8Layer::kScale).data<float>() : 1,
      call.Has(Int8Layer::kZero) ? static_cast<int32_t>(ToInteger(call.In(Int8Layer::kZero))) : 0, IsSigned(x.type())};
  Destination to = MakeDestination(call, order, layer_.fused);
  Int8Epilogue epilogue = layer_.epilogue;
  epilogue.offsets = DataOrNull<int32_t>(layer_.offsets);
  epilogue.weight_scales = DataOrNull<float>(layer_.weight_scales);
  const bool bytes = epilogue.output == Int8Epilogue::kInt8;
  epilogue.real = layer_.fused.With(bytes ? nullptr : to.residual_data());
  if (bytes && to.residual) epilogue.int8_residual = BytesOf(to.residual);
  call.context().Note(filter.layout.method == Int8Layout::kDepthwise ? "int8 depthwise" : "int8 GEMM",
                      Operations(to.output.size() / columns(), ElementCount(layer_.weights_shape)));
  ConvolveInt8(call.context(), {BytesOf(x), images, params}, window, filter, to.output.raw(), epilogue);
}

}  // namespace ortolan
