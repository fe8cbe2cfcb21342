// onnxruntime's normalisations, and its fusions around them, decomposed into standard operators.

#include <numeric>

#include "ops/common/family.h"

namespace ortolan {
namespace {

constexpr float kFusedEpsilon = 1e-12F;

// An optional output of onnxruntime's RMS normalisations, which RMSNormalization lacks.
Wire InverseRootMeanSquare(Wire x, int64_t axis, float epsilon) {
  Patch& patch = x.patch();
  const int64_t rank = axis < 0 ? x.rank().value_or(kMaxRank) : x.rank().value_or(-1);
  Require(rank >= 0, "needs an input of known rank to give inv_std_var");
  Shape axes(rank - NormalizeAxis(axis, rank));
  std::iota(axes.begin(), axes.end(), -std::ssize(axes));
  const Wire wide = patch.Op("Cast", {x}, {{"to", DataType::kFloat32}});
  return patch.Op("Reciprocal",
                  {patch.Op("Sqrt", {patch.Op("ReduceMean", {wide * wide, patch.Ints(axes)}) + epsilon})});
}

bool LowerSimplified(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const Wire x = patch.In(0), y = patch.Op("RMSNormalization", {x, patch.In(1)}, attributes);
  if (!patch.Wants(1)) return patch.Replace(y);
  return patch.Replace({y, InverseRootMeanSquare(x, attributes.Int("axis", -1), attributes.Float("epsilon", 1e-5F))});
}

// The bias is added first, so that both additions can be fused into the epilogue of the preceding product.
Wire SkipSum(Patch& patch, size_t bias) {
  return (patch.Optional(bias) ? patch.In(0) + patch.In(bias) : patch.In(0)) + patch.In(1);
}

bool LowerSkip(Patch& patch) {
  const Wire sum = SkipSum(patch, 4);
  Wires outputs = patch.Op("LayerNormalization", {sum, patch.In(2), patch.Optional(3)},
                           {{"epsilon", patch.attributes().Float("epsilon", kFusedEpsilon)}},
                           patch.Wants(1) || patch.Wants(2) ? 3 : 1);
  outputs.resize(3);
  outputs.push_back(sum);
  return patch.Replace(std::move(outputs));
}

bool LowerSkipSimplified(Patch& patch) {
  const float epsilon = patch.attributes().Float("epsilon", kFusedEpsilon);
  const Wire sum = SkipSum(patch, 3), inverse = InverseRootMeanSquare(sum, -1, epsilon);
  const Wire mean = patch.Op("ConstantOfShape", {patch.Op("Shape", {inverse})});
  return patch.Replace({patch.Op("RMSNormalization", {sum, patch.In(2)}, {{"epsilon", epsilon}}), mean, inverse, sum});
}

bool LowerEmbedding(Patch& patch) {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kScale, kBias, kMask, kPositionIds };
  const Wire sizes = patch.Op("Shape", {patch.In(kIds)});
  const Wire positions =
      patch.Optional(kPositionIds)
          ? patch.In(kPositionIds)
          : patch.Op("Range", {patch.Int(0), patch.Op("Gather", {sizes, patch.Int(1)}), patch.Int(1)});
  Wire sum =
      patch.Op("Gather", {patch.In(kWords), patch.In(kIds)}) + patch.Op("Gather", {patch.In(kPositions), positions});
  if (patch.Optional(kSegmentIds)) sum = sum + patch.Op("Gather", {patch.In(kSegments), patch.In(kSegmentIds)});
  const Wire y = patch.Op("LayerNormalization", {sum, patch.In(kScale), patch.In(kBias)},
                          {{"epsilon", patch.attributes().Float("epsilon", kFusedEpsilon)}});

  const Wire mask = patch.Optional(kMask) ? patch.In(kMask) : patch.Op("ConstantOfShape", {sizes});
  const Wire ones = patch.Op("Cast", {patch.Op("Equal", {mask, patch.Scalar(1, mask)})}, {{"to", DataType::kInt32}});
  return patch.Replace({y, patch.Op("ReduceSum", {ones, patch.Ints({1})}, {{"keepdims", 0}}), sum});
}

// Its scale and bias may be wider than its input.
bool LowerGroupNorm(Patch& patch) {
  const Attributes& attributes = patch.attributes();
  const bool channels_last = attributes.Flag("channels_last", true);
  const auto reordered = [&](Wire x, const Shape& order) {
    return channels_last ? patch.Op("Transpose", {x}, {{"perm", order}}) : x;
  };
  const Wire y = patch.Op("GroupNormalization", {reordered(patch.In(0), {0, 3, 1, 2}), patch.In(1), patch.In(2)},
                          {{"num_groups", attributes.Int("groups")}, {"epsilon", attributes.Float("epsilon", 1e-5F)}});
  return patch.Replace(reordered(attributes.Flag("activation") ? patch.Op("Swish", {y}) : y, {0, 2, 3, 1}));
}

}  // namespace

Operators FusedNormOps() {
  static constexpr Operator kOperators[] = {
      Decompose("SimplifiedLayerNormalization", LowerSimplified,
                "Add Cast CastLike Mul RMSNormalization Reciprocal ReduceMean Sqrt"),
      Decompose("com.microsoft:SimplifiedLayerNormalization", LowerSimplified,
                "Add Cast CastLike Mul RMSNormalization Reciprocal ReduceMean Sqrt"),
      Decompose("com.microsoft:SkipLayerNormalization", LowerSkip, "Add LayerNormalization"),
      Decompose("com.microsoft:SkipSimplifiedLayerNormalization", LowerSkipSimplified,
                "Add Cast CastLike ConstantOfShape Mul RMSNormalization Reciprocal ReduceMean Shape Sqrt"),
      Decompose("com.microsoft:EmbedLayerNormalization", LowerEmbedding,
                "Add Cast CastLike ConstantOfShape Equal Gather LayerNormalization Range ReduceSum Shape"),
      Decompose("com.microsoft:GroupNorm", LowerGroupNorm, "GroupNormalization Swish Transpose"),
  };
  return kOperators;
}

}  // namespace ortolan
