#include "providers/cpu/ops/packed_low_bits.h"

#include <algorithm>
#include <numeric>

#include "graph/weight_loader.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "ops/common/tensors.h"
#include "ops/quantize/block_format.h"
#include "ops/quantize/bnb4_format.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/packed_product.h"

namespace ortolan {
namespace {

constexpr Operator kLowBitRecord = {"cpu:LowBitLinear", kProductTraits};

bool IsAbsentOrHolds(Wire value, int64_t count) {
  return !value || (value.constant() && value.constant()->size() == count);
}

bool IsAbsentOrBias(Wire bias, DataType type, int64_t columns) {
  return IsAbsentOrHolds(bias, columns) && (!bias || bias.type() == type);
}

Tensor PackedCodes(const Context& context, const BlockCodes& codes, bool rounds) {
  return PackedTensor(context, codes, ChooseLayout(codes, rounds ? LowBitLayout::kInt8 : LowBitLayout::kFloats));
}

bool ReplaceByProduct(Patch& patch, const Context& context, DataType type, Tensor packed, Wire bias) {
  return PackedProduct<LowBitLayout>::Replace(
      patch, kLowBitRecord, type, patch.Constant(std::move(packed)),
      bias ? Converted(context, *bias.constant(), DataType::kFloat32) : Tensor());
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

// Turns integers [columns, depth] into the codes of BlockCodes, in which `lowest` becomes 0.
Tensor CodesOf(const Context& context, const Tensor& integers, int bits, int lowest, int64_t padded_depth) {
  const int64_t depth = integers.dim(1), column_bytes = padded_depth * bits / 8;
  Tensor codes(DataType::kUint8, {integers.dim(0), column_bytes}, context.memory());
  const auto* all = reinterpret_cast<const uint8_t*>(integers.raw());
  context.ParallelFor(integers.dim(0), 2.0 * static_cast<double>(depth), [&](Chunk chunk) {
    for (int64_t column = chunk.begin; column < chunk.end; ++column) {
      const uint8_t* from = all + column * depth;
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
      !IsAbsentOrBias(patch.Optional(kBias), scales.type(), format.columns) ||
      !KeepsOrder(patch.Optional(kGroups), format)) {
    return false;
  }
  const Recipe recipe = {
      "pack", &patch.root(), {*codes.constant(), *scales.constant(), zeros ? *zeros.constant() : Tensor()}};
  const auto pack = [&] {
    const Tensor factors = Converted(context, *scales.constant(), DataType::kFloat32);
    const Tensor points = zeros ? format.Zeros(context, *zeros.constant()) : Tensor();
    const BlockCodes matrix = {format.depth,
                               format.columns,
                               static_cast<int>(format.bits),
                               format.block,
                               codes.constant()->data<uint8_t>(),
                               factors.data<float>(),
                               zeros ? points.data<float>() : nullptr};
    return PackedCodes(context, matrix, patch.attributes().Int("accuracy_level", 0) == 4);
  };
  return ReplaceByProduct(patch, context, scales.type(), Derived(recipe, pack), patch.Optional(kBias));
}

bool PackMatMulBnb4(Patch& patch, const Context& context) {
  using enum Bnb4Format::Input;
  const Bnb4Format format(patch.attributes());
  const Wire codes = patch.In(kCodes), scales = patch.In(kScales);
  // The model's blocks may span columns. Blocks of this length never do, and each lies within one of the model's.
  const int64_t block = std::gcd(format.depth, format.block);
  if (format.transposed || block % 8 != 0 || !IsFloatConstant(scales) || !codes.constant() ||
      codes.type() != DataType::kUint8 || codes.constant()->size() < format.code_bytes() ||
      scales.constant()->size() < format.blocks()) {
    return false;
  }
  const Recipe recipe = {"pack", &patch.root(), {*codes.constant(), *scales.constant()}};
  const auto pack = [&] {
    const Tensor given = Converted(context, *scales.constant(), DataType::kFloat32);
    const int64_t blocks = format.columns * format.depth / block;
    const Scratch<uint8_t> swapped(context, format.code_bytes());
    const Scratch<float> factors(context, blocks);
    const auto* from = codes.constant()->data<uint8_t>();
    const auto* given_scales = given.data<float>();
    context.ParallelFor(blocks, static_cast<double>(block), [&](Chunk chunk) {
      for (int64_t i = chunk.begin; i < chunk.end; ++i) factors.data()[i] = given_scales[i * block / format.block];
      std::transform(from + chunk.begin * block / 2, from + chunk.end * block / 2,
                     swapped.data() + chunk.begin * block / 2,
                     [](uint8_t pair) { return static_cast<uint8_t>(pair >> 4 | pair << 4); });
    });
    return PackedCodes(
        context,
        {format.depth, format.columns, 4, block, swapped.data(), factors.data(), nullptr, format.levels->data()},
        /*rounds=*/false);
  };
  return ReplaceByProduct(patch, context, scales.type(), Derived(recipe, pack), {});
}

bool PackDequantizedLinear(Patch& patch, const Context& context) {
  const std::optional<QuantizedWeights> weights = QuantizedWeights::Behind(patch.In(1).edge());
  if (!weights || weights->integers->constant.rank() != 2) return false;
  const Shape order = weights->transposed ? Shape{0, 1} : Shape{1, 0};
  const Tensor integers = weights->integers->constant.Permuted(order);
  const int64_t columns = integers.dim(0), depth = integers.dim(1), whole = RoundUp(depth, 8);
  const bool blocked = !weights->VariesOnlyAlong(order[0]);
  const int64_t block = blocked ? std::min(weights->block, whole) : whole;
  if (block == 0 || block % 8 != 0 || (blocked && weights->axis != order[1])) return false;
  if (!IsAbsentOrBias(patch.Optional(2), patch.In(1).type(), columns)) return false;

  const int64_t blocks = CeilDivide(depth, block);
  const auto by_block = [&](const Edge* parameter) {
    if (!blocked || parameter == nullptr || parameter->constant.size() == 1) {
      return BroadcastConstant(context, parameter, DataType::kFloat32, columns * blocks);
    }
    return Dense(context, Converted(context, parameter->constant, DataType::kFloat32).Permuted(order));
  };
  const int bits = TraitsOf(integers.type()).bits, lowest = IsSigned(integers.type()) ? -(1 << (bits - 1)) : 0;
  const bool rounds = CpuProvider::RoundsInputsOf(patch.root());
  const Recipe recipe = {
      Format("pack in blocks of {}", block),
      &patch.root(),
      {integers, weights->scale->constant, weights->zero != nullptr ? weights->zero->constant : Tensor()}};
  const auto pack = [&] {
    const Tensor scales = by_block(weights->scale);
    Tensor zeros = by_block(weights->zero).Clone();
    for (float& zero : zeros.values<float>()) zero -= static_cast<float>(lowest);
    const Tensor codes = CodesOf(context, Dense(context, integers), bits, lowest, blocks * block);
    return PackedCodes(context,
                       {depth, columns, bits, block, codes.data<uint8_t>(), scales.data<float>(), zeros.data<float>()},
                       rounds);
  };
  return ReplaceByProduct(patch, context, patch.In(1).type(), Derived(recipe, pack), patch.Optional(2));
}

}  // namespace ortolan
