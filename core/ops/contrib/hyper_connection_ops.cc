// Hyper-connections replace a transformer's one residual stream by C streams of H features, which gates mix before and
// after each block. The streams are [..., C, H], or [..., C * H] with C in the attribute "num_branches".

#include "ops/common/family.h"
#include "ops/contrib/formulas.h"

namespace ortolan {
namespace contrib {
namespace {

Wire AsFloat32(Wire x) { return CastTo(x, DataType::kFloat32); }

int64_t BranchCount(const Patch& patch) {
  const int64_t branches = patch.attributes().Int("num_branches", 0);
  Require(branches >= 0, "num_branches cannot be {}", branches);
  return branches;
}

// Reshapes `x` to the shape of `like`, with the sizes `last` in place of its last.
Wire WithLastSizes(Wire x, Wire like, const Wires& last) {
  Wires sizes = {SizesOf(like, 0, -1)};
  sizes.insert(sizes.end(), last.begin(), last.end());
  Patch& patch = x.patch();
  return patch.Op("Reshape", {x, patch.Op("Concat", sizes, {{"axis", 0}})}, {{"allowzero", 1}});
}

// The root's first input as float32 [..., C, H].
Wire Streams(Patch& patch) {
  const int64_t branches = BranchCount(patch);
  const Wire x = patch.In(0);
  Require(x.rank().value_or(2) >= (branches > 0 ? 1 : 2), "the streams {} have too few axes", x.info());
  if (branches == 0) return AsFloat32(x);
  return WithLastSizes(AsFloat32(x), x, {patch.Ints({branches}), SizesOf(x, -1) / patch.Int(branches)});
}

// Gates for each stream, or for each of their features, as [..., C, 1] or [..., C, H].
Wire Gates(Wire gates, Wire streams) {
  Patch& patch = gates.patch();
  const Wire rows = patch.Op("ReduceProd", {SizesOf(streams, 0, -1)});
  const Wire width = patch.Op("ReduceProd", {SizesOf(gates, 0)}) / patch.Op("Max", {rows, patch.Int(1)});
  return WithLastSizes(AsFloat32(gates), streams, {patch.Op("Max", {width, patch.Int(1)})});
}

bool ReplaceByStreams(Patch& patch, Wire y) {
  const Wire x = patch.In(0);
  return patch.Replace(patch.Op("CastLike", {patch.Op("Reshape", {y, SizesOf(x, 0)}, {{"allowzero", 1}}), x}));
}

bool LowerBranchwiseRmsNorm(Patch& patch) {
  const Wire streams = Streams(patch), features = SizesOf(streams, -1);
  const Wire y = patch.Op("RMSNormalization", {streams, patch.Op("Expand", {patch.Scalar(1, streams), features})},
                          {{"epsilon", patch.attributes().Float("epsilon", 1e-5F)}});
  if (!patch.Optional(1)) return ReplaceByStreams(patch, y);
  const Wire rows = patch.Op("Concat", {patch.Ints({-1}), features}, {{"axis", 0}});
  return ReplaceByStreams(patch, y * patch.Op("Reshape", {AsFloat32(patch.In(1)), rows}));
}

bool LowerPreMix(Patch& patch) {
  const Wire streams = Streams(patch);
  const Wire sum = patch.Op("ReduceSum", {streams * Gates(patch.In(1), streams), patch.Ints({-2})}, {{"keepdims", 0}});
  return patch.Replace(patch.Op("CastLike", {sum * patch.attributes().Float("reduction_scale", 1), patch.In(0)}));
}

bool LowerPostMix(Patch& patch) {
  const Wire streams = Streams(patch);
  const Wire injected = Gates(patch.In(2), streams) * Unsqueeze(AsFloat32(patch.In(1)), -2);
  if (!patch.Optional(3)) return ReplaceByStreams(patch, streams + injected);
  const Wire mixed = patch.Op("Einsum", {AsFloat32(patch.In(3)), streams}, {{"equation", "...ck,...ch->...kh"}});
  return ReplaceByStreams(patch, mixed + injected);
}

bool LowerScaledSilu(Patch& patch) {
  const Wire x = AsFloat32(patch.In(0));
  const Wire scaled =
      patch.Optional(1) ? x * Reshape(AsFloat32(patch.In(1)), {}) : x * patch.attributes().Float("alpha", 1);
  return patch.Replace(patch.Op("CastLike", {patch.Op("Swish", {scaled}), patch.In(0)}));
}

// With `gate_weight`, the gate is a projection of the third input.
bool LowerGatedAdd(Patch& patch) {
  const Wire weight = patch.Optional(3);
  const Wire gate = weight ? patch.Op("Sigmoid", {patch.Op("MatMul", {patch.In(2), weight})}) : patch.In(2);
  return patch.Replace(patch.In(0) + patch.In(1) * WithLastSizes(gate, patch.In(0), {patch.Ints({1})}));
}

}  // namespace
}  // namespace contrib

Operators HyperConnectionOps() {
  static constexpr Operator kOperators[] = {
      Decompose("com.microsoft:BranchwiseRMSNorm", contrib::LowerBranchwiseRmsNorm,
                "Cast CastLike Concat Div Expand Mul RMSNormalization Reshape Shape"),
      Decompose("com.microsoft:GatedAdd", contrib::LowerGatedAdd, "Add Concat MatMul Mul Reshape Shape Sigmoid"),
      Decompose("com.microsoft:HyperConnectionPostMix", contrib::LowerPostMix,
                "Add Cast CastLike Concat Div Einsum Max Mul ReduceProd Reshape Shape Unsqueeze"),
      Decompose("com.microsoft:HyperConnectionPreMix", contrib::LowerPreMix,
                "Cast CastLike Concat Div Max Mul ReduceProd ReduceSum Reshape Shape"),
      Decompose("com.microsoft:ScaledSiLU", contrib::LowerScaledSilu, "Cast CastLike Mul Reshape Swish"),
  };
  return kOperators;
}

}  // namespace ortolan
