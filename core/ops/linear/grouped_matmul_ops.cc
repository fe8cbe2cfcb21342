// The portable forms of the operators in expert_product.h. They convert or dequantise only the experts that were
// chosen.

#include "ops/common/family.h"
#include "ops/linear/expert_codes.h"
#include "ops/linear/expert_product.h"
#include "ops/linear/matmul.h"
#include "ops/quantize/block_format.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// `matrix_of` gives an expert's weights as [depth, columns], in any floating-point type.
void RunWithMatrices(Call& call, const ExpertProduct& product, FunctionRef<Tensor(int64_t expert)> matrix_of) {
  const Context& context = call.context();
  const int64_t experts = call.In(ExpertProduct::kWeights).dim(0);
  product.Run(call, experts, [&](std::span<const RowGroup> groups, const Tensor& a, Tensor& c) {
    for (const auto& [expert, rows] : groups) {
      context.CheckStop();
      MultiplyMatrices(context, a.Sliced(0, rows.begin, rows.size()), Converted(context, matrix_of(expert), a.type()),
                       c.Sliced(0, rows.begin, rows.size()));
    }
  });
}

struct ExpertMatMul {
  using enum ExpertProduct::Input;

  ExpertProduct product;
  bool transposed;

  ExpertMatMul(const Attributes& attributes, bool standard)
      : product{standard}, transposed(attributes.Flag("transB")) {}

  void Infer(Shapes& io) const {
    const DataType type = io.Out(0).type = io.Type(kRows);
    for (const size_t input : {kWeights, kBias}) {
      Require(!io.Has(input) || io.Type(input) == type || (type == DataType::kFloat32 && IsHalfFloat(io.Type(input))),
              "the weights and the bias must be {}, like the rows", type);
    }
    const Dims& weights = io.Shape(kWeights, 3);
    product.Infer(io, weights[0], weights[transposed ? 2 : 1], weights[transposed ? 1 : 2]);
  }

  void Run(Call& call) const {
    RunWithMatrices(call, product, [&](int64_t expert) {
      const Tensor matrix = Selected(call.In(kWeights), 0, expert);
      return transposed ? matrix.Permuted(Shape{1, 0}) : matrix;
    });
  }
};

// The attribute rounds_inputs lets a provider round the rows to int8, as accuracy_level 4 does in MatMulNBits.
struct LowBitExpertMatMul {
  using enum ExpertProduct::Input;

  ExpertCodes format;

  explicit LowBitExpertMatMul(const Attributes& attributes) : format(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = io.Type(kRows);
    const Dims sizes = format.Sizes(io);
    ExpertProduct().Infer(io, sizes[0], sizes[1], sizes[2]);
  }

  Tensor Dequantized(const Call& call, int64_t expert) const {
    const Context& context = call.context();
    const auto optional = [&](size_t input) { return call.Has(input) ? call.In(input) : Tensor(); };
    const ExpertCodes::Decoded own =
        format.Decode(context, {call.In(kWeights), call.In(kScales), optional(kZeros), optional(kFactors)},
                      {expert, expert + 1}, {0, call.In(kScales).dim(1)});
    const int64_t depth = call.In(kRows).dim(-1), block = format.block > 0 ? format.block : depth;
    const int64_t bits = format.decoded_bits();
    Tensor weights = call.Temporary(DataType::kFloat32, {own.scales.dim(1), depth});
    context.ParallelFor(own.scales.size(), 3.0 * static_cast<double>(block), [&](Chunk chunk) {
      const auto* codes = own.codes.data<uint8_t>();
      auto* to = weights.data<float>();
      for (int64_t index = chunk.begin; index < chunk.end; ++index) {
        const float scale = own.scales.data<float>()[index];
        const float zero = own.zeros ? own.zeros.data<float>()[index] : static_cast<float>(1 << (bits - 1));
        for (int64_t i = index * block; i < (index + 1) * block; ++i) {
          const int code = CodeAt(codes, i, bits);
          to[i] = (format.fp4 ? ExpertCodes::kFp4Levels[code] : static_cast<float>(code) - zero) * scale;
        }
      }
    });
    return weights.Permuted(Shape{1, 0});
  }

  void Run(Call& call) const {
    RunWithMatrices(call, {}, [&](int64_t expert) { return Dequantized(call, expert); });
  }
};

}  // namespace

Operators GroupedMatmulOps() {
  static constexpr Operator kOperators[] = {
      Define<ExpertMatMul, true>("GroupedMatMul", {.inputs = {3, 4}, .strided = 0b11, .narrow = 0b1010}),
      Define<ExpertMatMul, false>("ortolan:ExpertMatMul", {.inputs = {3, 5}, .strided = 0b11, .narrow = 0b1010}),
      Define<LowBitExpertMatMul>("ortolan:LowBitExpertMatMul", {.inputs = {3, 8}, .strided = 1, .narrow = 0b10'1000}),
  };
  return kOperators;
}

}  // namespace ortolan
