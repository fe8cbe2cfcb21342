#include "providers/cpu/ops/packed_experts.h"

#include <numeric>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"
#include "ops/common/weights.h"
#include "ops/linear/expert_codes.h"
#include "ops/linear/expert_product.h"
#include "ops/linear/float_weights.h"
#include "ops/linear/matmul.h"
#include "providers/cpu/cpu_provider.h"

namespace ortolan {
namespace {

constexpr Traits kExpertTraits = {.inputs = {3, 5}, .strided = 1};
constexpr Operator kExpertsRecord = {"cpu:Experts", kExpertTraits};
constexpr Operator kLowBitExpertsRecord = {"cpu:LowBitExperts", kExpertTraits};

template <class Layout>
struct PackedExperts {
  using enum ExpertProduct::Input;

  ExpertProduct product;
  int64_t experts, depth, columns;

  void Infer(Shapes& io) const { product.Infer(io, experts, depth, columns); }

  void Run(Call& call) const {
    product.Run(call, experts, [&](std::span<const RowGroup> groups, const Tensor& a, Tensor& c) {
      Gemm(call.context(), FirstMatrix(a), AsPacked<Layout>(call.In(kWeights)), c.data<float>(), columns, {}, {},
           groups);
    });
  }

  bool Replace(Patch& patch, const Operator& record, Tensor packed) const {
    return patch.Replace(patch.Op(record, Share(new OperationOf<PackedExperts>(*this)),
                                  {patch.In(kRows), patch.Constant(std::move(packed)), patch.In(kChoices),
                                   patch.Optional(kBias), patch.Optional(kNeeded)}));
  }
};

// Once this is known, the node's shape rule has also checked its constant weights.
bool HasFloatRows(Patch& patch) {
  const DataType type = patch.In(ExpertProduct::kRows).type();
  return IsFloat(type) && type != DataType::kFloat64;
}

}  // namespace

bool PackExperts(Patch& patch, const Context& context) {
  const Tensor& weights = StoredWeights(patch.In(ExpertProduct::kWeights).edge())->constant;
  if (!weights || weights.size() == 0 || !HasFloatRows(patch)) return false;
  const Shape order = patch.attributes().Flag("transB") ? Shape{0, 2, 1} : Shape{0, 1, 2};
  const Tensor stack = weights.Permuted(order);
  const PackedExperts<MatrixLayout> packed = {
      {.standard = patch.root().op == "GroupedMatMul"}, stack.dim(0), stack.dim(1), stack.dim(2)};
  return packed.Replace(patch, kExpertsRecord, Derived({"pack", &patch.root(), {stack}}, [&] {
                          return PackFloatWeights(context, stack, CpuProvider::PrecisionOf(patch.root()));
                        }));
}

bool PackLowBitExperts(Patch& patch, const Context& context) {
  using enum ExpertProduct::Input;
  const auto constant = [&](size_t input) {
    return patch.Optional(input) ? StoredWeights(patch.In(input).edge())->constant : Tensor();
  };
  for (const size_t input : {kWeights, kScales, kZeros, kFactors}) {
    if (patch.Optional(input) && (!constant(input) || constant(input).size() == 0)) return false;
  }
  if (!HasFloatRows(patch)) return false;
  const ExpertCodes format(patch.attributes());
  const ExpertCodes::Stored stored = {constant(kWeights), constant(kScales), constant(kZeros), constant(kFactors)};
  const int64_t experts = stored.scales.dim(0), columns = stored.scales.dim(1);
  const int64_t depth = stored.codes.size() / experts / columns * 8 / format.bits;
  if (depth % 8 != 0) return false;
  const BlockCodes sizes = {.depth = depth,
                            .columns = columns,
                            .bits = static_cast<int>(format.decoded_bits()),
                            .block = format.block > 0 ? format.block : depth,
                            .table = format.fp4 ? ExpertCodes::kFp4Levels.data() : nullptr,
                            .matrices = experts};
  const Tensor stack = stored.codes.ViewAs({experts, columns, stored.codes.size() / experts / columns});
  const auto for_each_piece = [&](const ExpertCodes::Stored& wanted, int64_t column_multiple,
                                  FunctionRef<void(const BlockCodes&, const BlockOrigin&)> visit) {
    for (const WeightPiece& piece : PiecesOf(context, stack, {1, std::lcm(column_multiple, 8), stack.dim(2)})) {
      const ExpertCodes::Decoded decoded = format.Decode(piece.context, wanted, piece.Along(0), piece.Along(1));
      BlockCodes part = sizes;
      part.codes = decoded.codes ? decoded.codes.data<uint8_t>() : nullptr;
      part.scales = decoded.scales.data<float>();
      part.zeros = decoded.zeros ? decoded.zeros.data<float>() : nullptr;
      part.matrices = piece.Along(0).size();
      part.columns = piece.Along(1).size();
      visit(part, {.matrix = piece.Along(0).begin, .column = piece.Along(1).begin});
    }
  };
  const Recipe recipe = {"pack", &patch.root(), {stored.codes, stored.scales, stored.zeros, stored.factors}};
  const auto pack = [&] {
    ParameterBits bits;
    for_each_piece({{}, stored.scales, stored.zeros, stored.factors}, 1,
                   [&](const BlockCodes& part, const BlockOrigin& /*origin*/) { bits.Add(part); });
    const auto inputs = patch.attributes().Flag("rounds_inputs") ? LowBitLayout::kInt8 : LowBitLayout::kFloats;
    const LowBitLayout layout = ChooseLayout(sizes, inputs, ActiveIsa(), bits);
    return PackedOnce(context, recipe, layout, [&](std::byte* to) {
      for_each_piece(stored, layout.panels.width, [&](const BlockCodes& part, const BlockOrigin& origin) {
        PackBlock(context, part, origin, layout, to);
      });
    });
  };
  return PackedExperts<LowBitLayout>{{}, experts, depth, columns}.Replace(patch, kLowBitExpertsRecord,
                                                                          Derived(recipe, pack));
}

}  // namespace ortolan
