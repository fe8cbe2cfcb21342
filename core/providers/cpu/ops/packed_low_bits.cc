#include "providers/cpu/ops/packed_low_bits.h"

#include <algorithm>
#include <numeric>

#include "kernels/gemm/low_bit_matrix.h"
#include "ops/common/tensors.h"
#include "ops/linear/matmul.h"
#include "ops/quantize/block_format.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/quantized_operation.h"

namespace ortolan {
namespace {

constexpr Operator kLowBitRecord = {"cpu:LowBitLinear",
                                    {.inputs = {1, 2}, .strided = Traits::kAllInputs, .widen = Widen::kFloats}};

class PackedLowBits final : public QuantizedOperation {
 public:
  PackedLowBits(DataType type, Owned<LowBitLayout> weights, FusedEpilogue epilogue)
      : type_(type), weights_(std::move(weights)), epilogue_(std::move(epilogue)) {}

  const Owned<LowBitLayout>& weights() const { return weights_; }
  int64_t columns() const override { return weights_.layout.columns(); }
  const FusedEpilogue& epilogue() const override { return epilogue_; }
  int64_t WeightBytes() const override { return weights_.layout.bytes(); }
  std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue epilogue) const override {
    return Share(new PackedLowBits(type_, weights_, std::move(epilogue)));
  }

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    InferWithResidual(io, type_, MatMulShape(io.Shape(0), {weights_.layout.depth, weights_.layout.columns()}));
  }

  void Run(Call& call) const override {
    const Tensor x = Dense(call.context(), call.In(0));
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    Destination to = MakeDestination(call, order);
    const int64_t depth = weights_.layout.depth;
    Gemm(call.context(), {x.data<float>(), x.size() / depth, depth, depth}, weights_, to.output.data<float>(),
         columns(), epilogue_.With(to.residual_data()));
  }

 private:
  DataType type_;
  Owned<LowBitLayout> weights_;
  FusedEpilogue epilogue_;
};

bool ReplaceByProduct(Patch& patch, const Context& context, DataType type, const BlockCodes& codes,
                      LowBitLayout::Inputs inputs, Wire bias) {
  if (bias && (!bias.constant() || bias.type() != type || bias.constant()->size() != codes.columns)) return false;
  FusedEpilogue epilogue{bias ? Converted(context, *bias.constant(), DataType::kFloat32) : Tensor()};
  const auto* operation = new PackedLowBits(type, {context, codes, ChooseLayout(codes, inputs)}, std::move(epilogue));
  return patch.Replace(patch.Op(kLowBitRecord, Share(operation), {patch.In(0)}));
}

bool IsAbsentOrHolds(Wire value, int64_t count) {
  return !value || (value.constant() && value.constant()->size() == count);
}

// Whether g_idx puts every row in the block that it would be in anyway.
bool KeepsOrder(Wire groups, const BlockFormat& format) {
  if (!groups) return true;
  if (!groups.constant() || groups.type() != DataType::kInt32 || groups.constant()->size() < format.depth) return false;
  for (int64_t k = 0; k < format.depth; ++k) {
    if (groups.constant()->data<int32_t>()[k] != k / format.block) return false;
  }
  return true;
}

// Takes levels as [columns, depth], and gives them as BlockCodes has them, counted from `lowest`.
Tensor CodesOf(const Context& context, const Tensor& levels, int bits, int lowest, int64_t padded_depth) {
  const int64_t depth = levels.dim(1), column_bytes = padded_depth * bits / 8;
  Tensor codes(DataType::kUint8, {levels.dim(0), column_bytes}, context.memory());
  context.ParallelFor(levels.dim(0), 2.0 * static_cast<double>(depth), [&](Chunk chunk) {
    for (int64_t column = chunk.begin; column < chunk.end; ++column) {
      const auto* from = reinterpret_cast<const uint8_t*>(levels.raw()) + column * depth;
      uint8_t* to = codes.data<uint8_t>() + column * column_bytes;
      std::fill_n(to, column_bytes, 0);
      for (int64_t k = 0; k < depth; ++k)
        to[k * bits >> 3] |= ((from[k] - lowest) & ((1 << bits) - 1)) << (k * bits & 7);
    }
  });
  return codes;
}

}  // namespace

bool PackMatMulNBits(Patch& patch, const Context& context) {
  using enum BlockFormat::Input;
  const BlockFormat format(patch.attributes());
  const Wire codes = patch.In(kCodes), scales = patch.In(kScales), zeros = patch.Optional(kZeros);
  const int64_t parameters = format.columns * format.blocks();
  const bool packed_zeros = zeros && zeros.type() == DataType::kUint8;
  if (!IsFloatConstant(scales) || !IsAbsentOrHolds(scales, parameters) || codes.type() != DataType::kUint8 ||
      !IsAbsentOrHolds(codes, format.columns * format.column_bytes()) ||
      (zeros && !packed_zeros && zeros.type() != scales.type()) ||
      !IsAbsentOrHolds(zeros, packed_zeros ? format.columns * format.zero_bytes() : parameters) ||
      !KeepsOrder(patch.Optional(kGroups), format)) {
    return false;
  }
  const Tensor factors = Converted(context, *scales.constant(), DataType::kFloat32);
  const Tensor points = zeros ? format.Zeros(context, *zeros.constant()) : Tensor();
  const BlockCodes matrix = {format.depth,
                             format.columns,
                             static_cast<int>(format.bits),
                             format.block,
                             codes.constant()->data<uint8_t>(),
                             factors.data<float>(),
                             zeros ? points.data<float>() : nullptr};
  const bool rounds = patch.attributes().Int("accuracy_level", 0) == 4;
  return ReplaceByProduct(patch, context, scales.type(), matrix, rounds ? LowBitLayout::kInt8 : LowBitLayout::kFloats,
                          patch.Optional(kBias));
}

const Owned<LowBitLayout>& LowBitWeightsOf(const Node& node) {
  return static_cast<const PackedLowBits&>(*node.operation).weights();
}

bool PackDequantizedLinear(Patch& patch, const Context& context) {
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(patch.In(1).edge());
  if (!weights || weights->levels->constant.rank() != 2) return false;
  const Shape order = weights->transposed ? Shape{0, 1} : Shape{1, 0};
  const Tensor levels = weights->levels->constant.Permuted(order);
  const int64_t columns = levels.dim(0), depth = levels.dim(1), whole = RoundUp(depth, 8);
  const bool blocked = !weights->VariesOnlyAlong(order[0]);
  const int64_t block = blocked ? std::min(weights->block, whole) : whole;
  if (block == 0 || block % 8 != 0 || (blocked && weights->axis != order[1])) return false;

  const int64_t blocks = CeilDivide(depth, block);
  const auto by_block = [&](const Edge* parameter) {
    if (!blocked || parameter == nullptr || parameter->constant.size() == 1) {
      return Spread(context, parameter, DataType::kFloat32, columns * blocks);
    }
    return Dense(context, Converted(context, parameter->constant, DataType::kFloat32).Permuted(order));
  };
  const int bits = TraitsOf(levels.type()).bits, lowest = IsSigned(levels.type()) ? -(1 << (bits - 1)) : 0;
  const Tensor scales = by_block(weights->scale);
  Tensor zeros = by_block(weights->zero).Clone();
  for (float& zero : zeros.values<float>()) zero -= static_cast<float>(lowest);
  const Tensor codes = CodesOf(context, Dense(context, levels), bits, lowest, blocks * block);
  return ReplaceByProduct(
      patch, context, patch.In(1).type(),
      {depth, columns, bits, block, codes.data<uint8_t>(), scales.data<float>(), zeros.data<float>()},
      CpuProvider::RoundsInputsOf(patch.root()) ? LowBitLayout::kInt8 : LowBitLayout::kFloats, patch.Optional(2));
}

}  // namespace ortolan
