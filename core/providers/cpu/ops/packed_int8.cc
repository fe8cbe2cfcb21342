#include "providers/cpu/ops/packed_int8.h"

#include <algorithm>
#include <numeric>

#include "kernels/operations.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/linear/matmul.h"
#include "ops/quantize/int8_weights.h"
#include "ops/quantize/integer_product.h"

namespace ortolan {
namespace {

constexpr Traits kTraits = {.inputs = 5, .strided = 0b11, .packed = 1 << Int8Layer::kWeights};
constexpr Operator kInt8ConvRecord = {"cpu:Int8Conv", kTraits}, kInt8LinearRecord = {"cpu:Int8Linear", kTraits};
constexpr Operator kInt8MatMulRecord = {"cpu:Int8MatMul", {.inputs = 5, .strided = Traits::kAllInputs}};

template <class T>
const T* DataOrNull(const Tensor& tensor) {
  return tensor ? tensor.data<T>() : nullptr;
}

DataType ResultType(const Int8Layer& layer, bool adds_levels) {
  if (layer.epilogue.output == Int8Epilogue::kSums) return DataType::kInt32;
  if (layer.epilogue.output == Int8Epilogue::kFloats) return DataType::kFloat32;
  return layer.table ? layer.table.type()
                     : TypeOfLevels(adds_levels ? layer.epilogue.total.params : layer.own_params());
}

Int8Epilogue EpilogueOfRun(const Int8Layer& layer, const Destination& to) {
  const bool adds_levels = to.residual && Is8Bit(to.residual.type());
  Int8Epilogue epilogue = layer.epilogue;
  epilogue.offsets = DataOrNull<int32_t>(layer.offsets);
  epilogue.weight_scales = DataOrNull<float>(layer.weight_scales);
  epilogue.real = layer.fused.With(adds_levels ? nullptr : to.residual_data());
  epilogue.late_bias = DataOrNull<float>(layer.late_bias);
  epilogue.late_scales = DataOrNull<float>(layer.late_scales);
  epilogue.int8_residual = adds_levels ? BytesOf(to.residual) : nullptr;
  epilogue.table = layer.table ? BytesOf(layer.table) : nullptr;
  return epilogue;
}

// A group with few outputs would leave most of a vector empty. So neighbouring groups are joined into one, whose
// weights between different groups are the zero point. Returns that filter, and updates `groups`.
Tensor JoinNarrowGroups(const Context& context, const Tensor& weights, const Tensor& zeros, int64_t& groups) {
  const int64_t outputs = weights.dim(0) / groups, inputs = weights.dim(1);
  int64_t joined = std::min(groups, Kernels<Int8Kernels>().dense.vector_columns / outputs);
  while (joined > 1 && groups % joined != 0) --joined;
  if (joined <= 1 || (outputs == 1 && inputs == 1)) return weights;
  groups /= joined;
  Shape shape = weights.shape();
  shape[1] *= joined;
  const int64_t rows = joined * outputs, block = weights.size() / weights.dim(0), row = joined * block;
  const auto join = [=](const Context& later, int64_t first, int64_t count) {
    const int64_t start = first / rows * rows;
    Shape own = shape;
    own[0] = RoundUp(first + count, rows) - start;
    const Tensor filter(weights.type(), own, later.memory());
    Copy(later, Converted(later, zeros.Sliced(0, start, own[0]), weights.type()).ViewAs({own[0], 1}),
         filter.ViewAs({own[0], row}));
    const Shape blocks = {own[0] / rows, joined, outputs, block};
    Copy(later, Dense(later, ReadSlices(weights, 0, start, own[0])).ViewAs(blocks),
         filter.Strided(blocks, {rows * row, outputs * row + block, row, 1}));
    return filter.Sliced(0, first - start, count);
  };
  return RearrangedInSlices(context, weights.type(), shape, 0,
                            {Format("join groups {}", shape), nullptr, {weights, zeros}}, join);
}

}  // namespace

Tensor PackedInt8::Pack(const Context& context, const Int8Layer& layer, const Tensor& given, const Tensor& zeros,
                        bool small_inputs) {
  const std::optional<Convolution>& convolution = layer.convolution;
  int64_t groups = convolution ? convolution->groups() : 1;
  const Tensor weights = groups > 1 ? JoinNarrowGroups(context, given, zeros, groups) : given;
  std::optional<Window> window;
  if (convolution) window = convolution->WindowFor(Shape(weights.rank(), 0), weights.shape());
  return PackInt8Weights(context, {weights, zeros, window, groups, small_inputs});
}

Wire PackedInt8::Add(Patch& patch, Int8Layer layer, const Wires& inputs) {
  const Operator& record = layer.convolution ? kInt8ConvRecord : layer.right ? kInt8MatMulRecord : kInt8LinearRecord;
  return patch.Op(record, Share(new PackedInt8(std::move(layer))), inputs);
}

std::shared_ptr<const Operation> PackedInt8::WithEpilogue(FusedEpilogue fused) const {
  Int8Layer layer = layer_;
  layer.fused = std::move(fused);
  return Share(new PackedInt8(std::move(layer)));
}

void PackedInt8::Infer(Shapes& io) const {
  const bool has_residual = io.Has(Int8Layer::kResidual);
  const bool adds_levels =
      has_residual && layer_.epilogue.output == Int8Epilogue::kInt8 && Is8Bit(io.In(Int8Layer::kResidual).type);
  io.Out(0).type = ResultType(layer_, adds_levels);
  const Dims &x = io.Shape(Int8Layer::kX),
             weights = layer_.right ? io.Shape(Int8Layer::kWeights) : ToDims(layer_.weights_shape);
  Dims shape = layer_.convolution ? layer_.convolution->OutputShape(x, weights) : MatMulShape(x, weights);
  if (layer_.guards_depth) io.Guard(MayBeAtLeast(kDeepestExactProduct, x.back()));
  if (has_residual) {
    io.Guard(MayEqual(io.Shape(Int8Layer::kResidual), shape));
    Require(adds_levels || io.Type(Int8Layer::kResidual) == DataType::kFloat32, "cannot add {} to float32", io.In(1));
  }
  io.Out(0).shape = std::move(shape);
}

void PackedInt8::Run(Call& call) const {
  const Tensor& given = call.In(Int8Layer::kX);
  const QuantParams params = {
      call.Has(Int8Layer::kScale) ? *call.In(Int8Layer::kScale).data<float>() : 1,
      call.Has(Int8Layer::kZero) ? static_cast<int32_t>(ToInteger(call.In(Int8Layer::kZero))) : 0,
      IsSigned(given.type())};
  Shape order(call.OutShape(0).size());
  std::iota(order.begin(), order.end(), 0);
  if (layer_.convolution) order = ChannelsLast(given.rank());
  Destination to = MakeDestination(call, order, layer_.fused);
  const Int8Epilogue epilogue = EpilogueOfRun(layer_, to);
  if (layer_.right) {
    return MultiplyIntegers(call.context(), {given, params}, {call.In(Int8Layer::kWeights), *layer_.right}, {},
                            to.output, epilogue);
  }
  const Int8Filter filter = AsPacked<Int8Layout>(call.In(Int8Layer::kWeights));
  const Window window =
      layer_.convolution ? layer_.convolution->WindowFor(given.shape(), layer_.weights_shape) : Window();
  // Each row of a matrix is an image of one pixel.
  const int64_t images = layer_.convolution ? given.dim(0) : given.size() / filter.layout.inputs();
  const Tensor x = DenseInOrder(call.context(), given, order);
  call.context().Note(filter.layout.method == Int8Layout::kDepthwise ? "int8 depthwise" : "int8 GEMM",
                      Operations(to.output.size() / columns(), ElementCount(layer_.weights_shape)));
  ConvolveInt8(call.context(), {BytesOf(x), images, params}, window, filter, to.output.raw(), epilogue);
}

}  // namespace ortolan
