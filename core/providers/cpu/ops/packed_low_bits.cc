#include "providers/cpu/ops/packed_low_bits.h"

#include <algorithm>
#include <numeric>

#include "graph/weight_loader.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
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

// The float32 [columns, blocks] of a piece. There may be no zero points.
struct BlockParameters {
  Tensor scales, zeros;
};

// Packs the weights that `sizes` describes but for their data, a piece at a time. `stored` has their columns on its
// first axis, and `row_multiple` says where it may be cut on its second, which is then the depth; 0 if nowhere.
// The recipe must alone decide what `parameters` and `codes` give.
Tensor PackCodes(const Context& context, const Recipe& recipe, const BlockCodes& sizes, bool rounds,
                 const Tensor& stored, int64_t row_multiple,
                 FunctionRef<BlockParameters(const WeightPiece&)> parameters,
                 FunctionRef<Tensor(const WeightPiece&)> codes) {
  const auto pieces = [&](int64_t columns) {
    return PiecesOf(context, stored, {columns, row_multiple > 0 ? row_multiple : stored.dim(1)});
  };
  const auto describe = [&](const WeightPiece& piece, const BlockParameters& own) {
    BlockCodes part = sizes;
    part.columns = piece.Along(0).size();
    if (row_multiple > 0) {
      part.depth = piece.Along(1).size();
      part.block = std::min(part.block, RoundUp(part.depth, 8));
    }
    part.scales = own.scales.data<float>();
    part.zeros = own.zeros ? own.zeros.data<float>() : nullptr;
    return part;
  };
  ParameterBits bits;
  for (const WeightPiece& piece : pieces(1)) bits.Add(describe(piece, parameters(piece)));
  const LowBitLayout layout =
      ChooseLayout(sizes, rounds ? LowBitLayout::kInt8 : LowBitLayout::kFloats, ActiveIsa(), bits);
  return PackedOnce(context, recipe, layout, [&](std::byte* to) {
    for (const WeightPiece& piece : pieces(layout.panels.width)) {
      const BlockParameters own = parameters(piece);
      const Tensor own_codes = codes(piece);
      BlockCodes part = describe(piece, own);
      part.codes = own_codes.data<uint8_t>();
      PackBlock(context, part, {.row = piece.Along(1).begin, .column = piece.Along(0).begin}, layout, to);
    }
  });
}

// What a piece has of a constant that has equally many elements for each column. The result is dense.
Tensor ColumnsOf(const WeightPiece& piece, const Tensor& constant) {
  const int64_t columns = piece.weights.dim(0);
  const IndexRange own = piece.Along(0);
  return Dense(piece.context,
               ReadSlices(constant.ViewAs({columns, constant.size() / columns}), 0, own.begin, own.size()));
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
  const auto parameters_of = [&](const WeightPiece& piece) {
    BlockFormat part = format;
    part.columns = piece.Along(0).size();
    return BlockParameters{Converted(piece.context, ColumnsOf(piece, *scales.constant()), DataType::kFloat32),
                           zeros ? part.Zeros(piece.context, ColumnsOf(piece, *zeros.constant())) : Tensor()};
  };
  const auto pack = [&] {
    return PackCodes(context, recipe, {format.depth, format.columns, static_cast<int>(format.bits), format.block},
                     patch.attributes().Int("accuracy_level", 0) == 4,
                     codes.constant()->ViewAs({format.columns, format.column_bytes()}), /*row_multiple=*/0,
                     parameters_of, [&](const WeightPiece& piece) { return ColumnsOf(piece, *codes.constant()); });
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
  const Tensor pairs = codes.constant()->Strided({format.columns, format.depth / 2}, {format.depth / 2, 1});
  const auto parameters_of = [&](const WeightPiece& piece) {
    const int64_t begin = piece.Along(0).begin * format.depth, end = piece.Along(0).end * format.depth;
    const int64_t first = begin / format.block, count = CeilDivide(end, format.block) - first;
    const Tensor all = scales.constant()->ViewAs({scales.constant()->size()});
    const Tensor given =
        Converted(piece.context, Dense(piece.context, ReadSlices(all, 0, first, count)), DataType::kFloat32);
    Tensor factors(DataType::kFloat32, {(end - begin) / block}, piece.context.memory());
    for (int64_t at = begin; float& factor : factors.values<float>()) {
      factor = given.data<float>()[at / format.block - first];
      at += block;
    }
    return BlockParameters{factors};
  };
  const auto codes_of = [&](const WeightPiece& piece) {
    const Tensor given = ColumnsOf(piece, pairs);
    Tensor swapped(given.type(), given.shape(), piece.context.memory());
    std::ranges::transform(given.values<uint8_t>(), swapped.data<uint8_t>(),
                           [](uint8_t pair) { return static_cast<uint8_t>(pair >> 4 | pair << 4); });
    return swapped;
  };
  const auto pack = [&] {
    return PackCodes(
        context, recipe,
        {.depth = format.depth, .columns = format.columns, .bits = 4, .block = block, .table = format.levels->data()},
        /*rounds=*/false, pairs, /*row_multiple=*/0, parameters_of, codes_of);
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

  const auto by_block = [&](const WeightPiece& piece, const Edge* parameter) {
    const IndexRange own = piece.Along(0), rows = piece.Along(1);
    const IndexRange blocks = {rows.begin / block, CeilDivide(rows.end, block)};
    if (!blocked || parameter == nullptr || parameter->constant.size() == 1) {
      const Tensor all = BroadcastConstant(piece.context, parameter, DataType::kFloat32, columns);
      return Dense(piece.context, all.Strided({own.size(), blocks.size()}, {1, 0}, own.begin));
    }
    WeightPiece of_blocks = piece;
    for (WeightPiece::Cut* cut : {&of_blocks.outer, of_blocks.inner ? &*of_blocks.inner : nullptr}) {
      if (cut != nullptr && cut->axis == 1) cut->range = blocks;
    }
    const Tensor given = Dense(piece.context, of_blocks.ReadFrom(parameter->constant.Permuted(order)));
    return Dense(piece.context, Converted(piece.context, given, DataType::kFloat32));
  };
  const int bits = TraitsOf(integers.type()).bits, lowest = IsSigned(integers.type()) ? -(1 << (bits - 1)) : 0;
  const bool rounds = CpuProvider::RoundsInputsOf(patch.root());
  const Recipe recipe = {
      Format("pack {} in {} of {}", order, blocked ? "blocks" : "columns", block),
      &patch.root(),
      {integers, weights->scale->constant, weights->zero != nullptr ? weights->zero->constant : Tensor()}};
  const auto parameters_of = [&](const WeightPiece& piece) {
    Tensor zeros = by_block(piece, weights->zero).Clone();
    for (float& zero : zeros.values<float>()) zero -= static_cast<float>(lowest);
    return BlockParameters{by_block(piece, weights->scale), zeros};
  };
  const auto codes_of = [&](const WeightPiece& piece) {
    const int64_t rows = RoundUp(piece.Along(1).size(), 8);
    return CodesOf(piece.context, Dense(piece.context, piece.Read()), bits, lowest,
                   RoundUp(rows, std::min(block, rows)));
  };
  const auto pack = [&] {
    return PackCodes(context, recipe, {depth, columns, bits, block}, rounds, integers, blocked ? block : 8,
                     parameters_of, codes_of);
  };
  return ReplaceByProduct(patch, context, patch.In(1).type(), Derived(recipe, pack), patch.Optional(2));
}

}  // namespace ortolan
