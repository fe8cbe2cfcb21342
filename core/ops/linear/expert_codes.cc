#include "ops/linear/expert_codes.h"

#include <algorithm>
#include <bit>

#include "graph/weight_loader.h"
#include "ops/common/tensors.h"
#include "ops/linear/expert_product.h"
#include "ops/math/combine.h"
#include "ops/nn/images.h"
#include "ops/quantize/block_format.h"

namespace ortolan {
namespace {

// Three bytes hold eight codes. Each gains 4, so that it stays as far from the middle code.
Tensor ThreeBitsAsFour(const Context& context, const Tensor& codes) {
  const int64_t groups = codes.size() / 3;
  Tensor wider(DataType::kUint8, {groups * 4}, context.memory());
  context.ParallelFor(groups, 10, [from = codes.data<uint8_t>(), to = wider.data<uint8_t>()](Chunk chunk) {
    for (int64_t group = chunk.begin; group < chunk.end; ++group) {
      uint32_t word = from[3 * group] | from[3 * group + 1] << 8 | from[3 * group + 2] << 16;
      for (int i = 0; i < 4; ++i, word >>= 6) to[4 * group + i] = (word & 7) + (word << 1 & 0x70) + 0x44;
    }
  });
  return wider;
}

constexpr int64_t kInterleavedTile = 64;

// Puts interleaved codes in the order of their columns.
Tensor Deinterleaved(const Context& context, const Tensor& codes, int64_t bits, int64_t all_columns) {
  const int64_t together = 16 / bits, per_word = 32 / bits, tile_bytes = kInterleavedTile * bits / 8;
  const int64_t tiles = codes.size() / all_columns / tile_bytes;
  std::array<uint8_t, kInterleavedTile> places{};
  for (int64_t k = 0; k < kInterleavedTile; ++k) {
    const int64_t within = k % (4 * per_word);
    places[k] = k - within + k % 8 / 2 * per_word + k % 2 * per_word / 2 + within / 8;
  }
  Tensor plain(DataType::kUint8, {codes.size()}, context.memory());
  const auto* stored = codes.data<uint8_t>();
  context.ParallelFor(all_columns * tiles, 3.0 * kInterleavedTile, [&](Chunk chunk) {
    for (int64_t tile = chunk.begin; tile < chunk.end; ++tile) {
      const int64_t column = tile / tiles, turn = column % together;
      const uint8_t* from = stored + ((column - turn) * tiles + tile % tiles * together + turn) * tile_bytes;
      uint8_t* to = plain.data<uint8_t>() + tile * tile_bytes;
      std::fill_n(to, tile_bytes, 0);
      for (int64_t k = 0; k < kInterleavedTile; ++k)
        to[k * bits >> 3] |= CodeAt(from, places[k], bits) << (k * bits & 7);
    }
  });
  return plain;
}

Tensor UnpackedZeros(const Context& context, const Tensor& packed, int64_t bits, const Shape& shape) {
  Tensor zeros(DataType::kFloat32, shape, context.memory());
  const int64_t length = shape.back(), row_bytes = packed.dim(-1);
  if (length == 0) return zeros;
  context.ParallelFor(zeros.size() / length, 3.0 * static_cast<double>(length), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      const uint8_t* from = packed.data<uint8_t>() + row * row_bytes;
      float* to = zeros.data<float>() + row * length;
      for (int64_t i = 0; i < length; ++i) to[i] = static_cast<float>(CodeAt(from, i, bits));
    }
  });
  return zeros;
}

}  // namespace

ExpertCodes::ExpertCodes(const Attributes& attributes)
    : bits(attributes.Int("bits")),
      block(attributes.Int("block_size", 0)),
      fp4(attributes.Flag("fp4")),
      interleaved(attributes.Flag("interleaved")) {
  Require(!interleaved || bits != 3, "weights of 3 bits cannot be prepacked");
  Require(bits == 4 || (!fp4 && (bits == 2 || bits == 3 || bits == 8)),
          "the experts' weights must be integers of 2, 3, 4 or 8 bits, or floats of 4 bits, but have {}", bits);
  Require(block == 0 || (block >= 16 && std::has_single_bit<uint64_t>(block)),
          "block_size must be a power of two of at least 16, got {}", block);
}

Dims ExpertCodes::Sizes(const Shapes& io) const {
  using enum ExpertProduct::Input;
  Require(io.Has(kScales) && IsFloat(io.Type(kScales)), "quantised experts need floating-point scales");
  Require(io.Type(kRows) != DataType::kFloat64, "does not take float64");
  Require(io.Type(kWeights) == DataType::kUint8 && (!io.Has(kZeros) || io.Type(kZeros) == DataType::kUint8),
          "the experts' weights and zero points must be uint8");
  Require(!io.Has(kZeros) || (!fp4 && bits != 3), "weights of 3 bits, and floats, take no zero points");
  const Dims &codes = io.Shape(kWeights, 3), &scales = io.Shape(kScales, block > 0 ? 3 : 2);
  const Dim &experts = codes[0], &columns = scales[1];
  Require(columns != 0, "the experts' weights cannot be empty");
  // Only the number of bytes counts, since files give the last two axes of the codes in either order.
  const Dim expert_bits = codes[1] * codes[2] * 8, depth = FloorDivide(expert_bits, columns * bits);
  Require(MayEqual(columns * CeilDivide(depth * bits, 8) * 8, expert_bits) &&
              MayEqual(columns * depth * bits, expert_bits) && MayEqual(scales[0], experts) &&
              (block == 0 || MayEqual(scales[2] * block, depth)),
          "the scales {} do not fit the weights {} of {} bits", scales, codes, bits);
  if (interleaved) {
    const auto divides = [](int64_t part, const Dim& size) { return MayEqual(FloorDivide(size, part) * part, size); };
    Require(divides(kInterleavedTile, depth) && divides(16 / bits, columns),
            "prepacked weights of {} bits need a multiple of {} inputs and of {} outputs, got {} and {}", bits,
            kInterleavedTile, 16 / bits, depth, columns);
  }
  Dims zeros = scales;
  zeros.back() = CeilDivide(zeros.back() * bits, 8);
  RequireShape(io, kZeros, "the zero points", zeros);
  RequireShape(io, kFactors, "the global scales", {experts});
  if (io.Has(kFactors)) CommonFloatType(io, kFactors, kFactors);
  return {experts, depth, columns};
}

ExpertCodes::Decoded ExpertCodes::Decode(const Context& context, const Stored& stored, IndexRange experts,
                                         IndexRange columns) const {
  // For a tensor with `rows` rows for each expert, of which it takes those in `own`.
  const auto part = [&](const Tensor& whole, int64_t rows, IndexRange own) {
    const int64_t all_rows = whole.dim(0) * rows, length = whole.size() / all_rows;
    const Tensor slices = own.size() == rows ? ReadSlices(whole, 0, experts.begin, experts.size())
                                             : ReadSlices(whole.ViewAs({all_rows, length}), 0,
                                                          experts.begin * rows + own.begin, own.size());
    return Dense(context, slices).ViewAs({experts.size(), own.size(), length});
  };
  const int64_t all_columns = stored.scales.dim(1);
  Decoded decoded = {.scales = Converted(context, part(stored.scales, all_columns, columns), DataType::kFloat32)};
  if (stored.codes) {
    decoded.codes = part(stored.codes, all_columns, columns);
    if (bits == 3) decoded.codes = ThreeBitsAsFour(context, decoded.codes);
    if (interleaved) decoded.codes = Deinterleaved(context, decoded.codes, bits, experts.size() * columns.size());
  }
  if (stored.zeros && block > 0) {
    decoded.zeros = UnpackedZeros(context, part(stored.zeros, all_columns, columns), bits, decoded.scales.shape());
  } else if (stored.zeros) {
    const Tensor bytes =
        part(stored.zeros, stored.zeros.dim(1), {columns.begin * bits / 8, CeilDivide(columns.end * bits, 8)});
    decoded.zeros =
        UnpackedZeros(context, bytes.ViewAs({experts.size(), bytes.dim(1)}), bits, {experts.size(), columns.size()});
  }
  if (stored.factors) {
    const Shape shape = {experts.size(), decoded.scales.SizeOfAxes(1, 3)};
    Tensor scaled(DataType::kFloat32, shape, context.memory());
    CombineInto(context, ScalarOp::kMultiply, decoded.scales.ViewAs(shape),
                part(stored.factors, 1, {0, 1}).ViewAs({experts.size(), 1}), scaled);
    decoded.scales = scaled.ViewAs(decoded.scales.shape());
  }
  return decoded;
}

}  // namespace ortolan
