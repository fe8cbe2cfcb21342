// The operators of com.microsoft whose weights are quantised by block.

#include "providers/cuda/kernels/low_bits.h"

#include <algorithm>
#include <bit>

#include "ops/quantize/block_format.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/multiply.h"

namespace ortolan::cuda {
namespace {

// Up to this many rows, each reads the packed weights itself, mostly from the cache. More are worth unpacking them for
// cuBLAS, a part at a time that fits the level 2 cache of a large GPU.
constexpr int64_t kMostRowsOnPackedWeights = 8, kMostUnpackedBytes = int64_t{32} << 20;

Tensor DenseOrNone(const Step& step, size_t input) {
  return step.Has(input) ? Dense(step.stream(), step.In(input)) : Tensor();
}

struct MatMulNBits : DeviceCode {
  using enum BlockFormat::Input;

  BlockFormat format;

  explicit MatMulNBits(const Node& node) : format(node.attributes) {
    Require(node.In(kGroups) == nullptr, "its CUDA kernel takes no g_idx");
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const int64_t rows = ElementCount(step.OutShape(0)) / format.columns;
    Tensor y = step.Out(0).ViewAs({rows, format.columns});
    step.In(kCodes).size() == 0 ? Fill(stream, 0, y) : MultiplyWeights(step, y);
    if (step.Has(kBias))
      MapInto(stream, {{ScalarOp::kAdd}}, {y, Reshaped(stream, step.In(kBias), {format.columns})}, y);
  }

  void MultiplyWeights(const Step& step, Tensor y) const {
    const Tensor x = Dense(step.stream(), step.In(kX)).ViewAs({y.dim(0), format.depth});
    const Tensor &codes = step.In(kCodes), scales = DenseOrNone(step, kScales), zeros = DenseOrNone(step, kZeros);
    const LowBitMatrix matrix{.type = y.type(),
                              .codes = codes.data<uint8_t>(),
                              .scales = scales.raw(),
                              .zeros = zeros.raw(),
                              .float_zeros = IsFloat(zeros.type()),
                              .usual_zero = format.default_zero(),
                              .rows = format.columns,
                              .depth = format.depth,
                              .row_bytes = format.column_bytes(),
                              .blocks = format.blocks(),
                              .zero_bytes = format.zero_bytes(),
                              .bits = static_cast<int>(format.bits),
                              .block_shift = std::countr_zero<uint64_t>(format.block)};
    const bool in_words =
        format.depth % LowBitProductProblem::kDepthStep == 0 && Aligned(x, kPack) && Aligned(codes, 4);
    if (in_words && x.dim(0) <= kMostRowsOnPackedWeights) {
      return step.stream().Start(LowBitProductProblem{matrix, x.raw(), x.dim(0), y.raw()});
    }
    const int64_t most = std::max<int64_t>(kMostUnpackedBytes / SizeOf(y.type()) / format.depth / 8 * 8, 1);
    for (int64_t first = 0; first < format.columns; first += most) {
      const int64_t count = std::min(most, format.columns - first);
      Tensor weights = step.Temporary(y.type(), {count, format.depth});
      step.stream().Start(DequantizeProblem{matrix, nullptr, first, count, weights.raw()});
      Multiply(step, x, weights.Permuted(Shape{1, 0}), y.Sliced(1, first, count));
    }
  }
};

// Only the form that embeddings take: whole rows of a matrix, with blocks along each.
struct GatherBlockQuantized : DeviceCode {
  enum Input : uint8_t { kData, kIndices, kScales, kZeros };

  int bits, block_shift;

  explicit GatherBlockQuantized(const Node& node) : bits(static_cast<int>(node.attributes.Int("bits", 4))) {
    const ValueInfo& data = node.In(kData)->info;
    const int64_t block = node.attributes.Int("block_size", 128);
    Require(IsInteger(data.type) && data.shape && data.shape->size() == 2 &&
                NormalizeAxis(node.attributes.Int("gather_axis", 0), 2) == 0 &&
                NormalizeAxis(node.attributes.Int("quantize_axis", 1), 2) == 1,
            "its CUDA kernel takes only rows of a matrix of integers, with blocks along each");
    block_shift = block == 0 ? 62 : std::countr_zero<uint64_t>(block);
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor &data = step.In(kData), scales = DenseOrNone(step, kScales), zeros = DenseOrNone(step, kZeros);
    const Tensor picks = Dense(stream, Converted(stream, step.In(kIndices), DataType::kInt64));
    // Any other type has a byte to itself.
    const bool packed = data.type() == DataType::kUint8;
    const LowBitMatrix matrix{.type = scales.type(),
                              .codes = reinterpret_cast<const uint8_t*>(data.raw()),
                              .scales = scales.raw(),
                              .zeros = zeros.raw(),
                              .usual_zero = packed ? static_cast<float>(1 << (bits - 1)) : 0,
                              .rows = data.dim(0),
                              .depth = step.OutShape(0).back(),
                              .row_bytes = data.dim(1),
                              .blocks = scales.dim(1),
                              .zero_bytes = zeros ? zeros.dim(1) : 0,
                              .bits = packed ? bits : 8,
                              .block_shift = block_shift,
                              .sign_bit = IsSigned(data.type()) ? 1 << (TraitsOf(data.type()).bits - 1) : 0};
    stream.Start(DequantizeProblem{matrix, picks.data<int64_t>(), 0, picks.size(), step.Out(0).raw()});
  }
};

}  // namespace

DeviceOperators LowBitOperators() {
  static constexpr DeviceOperator kOperators[] = {
      Implement<MatMulNBits>("com.microsoft:MatMulNBits", {.floats = true, .heavy = true, .codes = 0b1010}),
      Implement<GatherBlockQuantized>("com.microsoft:GatherBlockQuantized", {.codes = 0b1001}),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
