#include <algorithm>

#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

constexpr const char* kOtherAxes = "its means do not all run over the same last axes and keep them";
constexpr const char* kOtherShape = "the constant does not have one value for each element of a row";

Pattern Mean(const Pattern& x) { return Pattern::Op("ReduceMean", {x, Pattern::Constant()}); }
Pattern Root(const Pattern& x) { return Pattern::Op("Sqrt", {x}); }

// The first axis, counted from the end, of a mean that runs over the last axes and keeps them.
std::optional<int64_t> FirstAveragedAxis(const Node& mean) {
  const Tensor& given = mean.In(1)->constant;
  if (!mean.attributes.Flag("keepdims", true) || given.size() == 0 || !IsInteger(given.type())) return std::nullopt;
  const std::optional<Dims>& shape = mean.In(0)->info.shape;
  std::vector<int64_t> axes = ToIntegers(given);
  for (int64_t& axis : axes) axis -= axis >= 0 && shape ? std::ssize(*shape) : 0;
  std::ranges::sort(axes);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    if (axes[i] != i - std::ssize(axes)) return std::nullopt;
  }
  return axes.front();
}

// Its scale is 1 until a later rule finds the real one.
Wire Norm(Patch& patch, std::string_view op, Wire x, int64_t axis, double epsilon) {
  return patch.Op(op, {x, patch.Scalar(1, x)}, {{"axis", axis}, {"epsilon", epsilon}});
}

bool ReplaceByNorm(Patch& patch, std::string_view op, Wire x, std::optional<int64_t> axis, double epsilon) {
  if (!axis) return patch.Decline(kOtherAxes);
  if (x.type() == DataType::kFloat64) return patch.Decline("an attribute would round its float64 epsilon");
  if (!IsFloat(x.type())) return false;
  return patch.Replace(Norm(patch, op, x, *axis, epsilon));
}

bool FuseLayerNorm(Patch& patch, const Context& /*context*/) {
  const Pattern x, epsilon = Pattern::Scalar();
  const Pattern mean = Mean(x), deviation = x - mean, variance = Mean(deviation * deviation);
  Match match(patch);
  if (!match.Try(deviation / Root(variance + epsilon))) return false;
  const std::optional<int64_t> axis = FirstAveragedAxis(match.NodeOf(mean));
  if (axis != FirstAveragedAxis(match.NodeOf(variance))) return patch.Decline(kOtherAxes);
  return ReplaceByNorm(patch, "LayerNormalization", match[x], axis, match.ValueOf(epsilon));
}

// Keras 3 corrects the variance for what rounding left of the mean, and scales the reciprocal.
bool FuseCorrectedLayerNorm(Patch& patch, const Context& /*context*/) {
  const Pattern x, epsilon = Pattern::Scalar(), scale = Pattern::Constant();
  const Pattern mean = Mean(x), deviation = x - mean, square = Mean(deviation * deviation), rest = Mean(deviation);
  const Pattern unscaled = deviation / Root(Pattern::Op("Max", {square - rest * rest, 0.0}) + epsilon);
  Match match(patch);
  const bool scaled = match.Try(unscaled * scale);
  if ((!scaled && !match.Try(unscaled)) || match[x].type() != DataType::kFloat32) return false;
  const std::optional<int64_t> axis = FirstAveragedAxis(match.NodeOf(mean));
  if (!axis || axis != FirstAveragedAxis(match.NodeOf(square)) || axis != FirstAveragedAxis(match.NodeOf(rest)))
    return patch.Decline(kOtherAxes);
  const Wire normalized = Norm(patch, "LayerNormalization", match[x], *axis, match.ValueOf(epsilon));
  return patch.Replace(scaled ? normalized * match[scale] : normalized);
}

// TensorFlow scales the input and the mean apart.
bool FuseDistributedLayerNorm(Patch& patch, const Context& /*context*/) {
  const Pattern x, epsilon = Pattern::Scalar(), scale = Pattern::Constant(), bias = Pattern::Constant();
  const Pattern mean = Mean(x), deviation = x - mean, variance = Mean(deviation * deviation);
  const Pattern factor = Pattern::Op("Mul", {Pattern::Op("Reciprocal", {Root(variance + epsilon)}), scale});
  Match match(patch);
  if (!match.Try(x * factor + (bias - mean * factor)) || match[x].type() != DataType::kFloat32) return false;
  const std::optional<int64_t> axis = FirstAveragedAxis(match.NodeOf(mean));
  if (!axis || axis != FirstAveragedAxis(match.NodeOf(variance))) return patch.Decline(kOtherAxes);
  const Wire normalized = Norm(patch, "LayerNormalization", match[x], *axis, match.ValueOf(epsilon));
  return patch.Replace(normalized * match[scale] + match[bias]);
}

bool FuseRmsNorm(Patch& patch, const Context& /*context*/) {
  const Pattern x, epsilon = Pattern::Scalar(), mean_square = Mean(x * x);
  Match match(patch);
  return match.Try(x / Root(mean_square + epsilon)) &&
         ReplaceByNorm(patch, "RMSNormalization", match[x], FirstAveragedAxis(match.NodeOf(mean_square)),
                       match.ValueOf(epsilon));
}

// Whether a constant has one value for each element that is normalised together.
bool FitsRows(const Tensor& constant, const Node& norm) {
  const ValueInfo& x = norm.In(0)->info;
  if (!x.shape || constant.type() != x.type || norm.In(1)->info.type != x.type) return false;
  const int64_t axis = NormalizeAxis(norm.attributes.Int("axis", -1), std::ssize(*x.shape));
  Dims row(x.shape->begin() + axis, x.shape->end());
  if (constant.rank() > std::ssize(*x.shape)) return false;
  while (std::ssize(row) < constant.rank()) row.insert(row.begin(), 1);
  return row == ToDims(constant.shape());
}

bool AbsorbScale(Patch& patch, const Context& /*context*/) {
  const Pattern x, scale = Pattern::Constant();
  Match match(patch);
  for (const std::string_view op : {"LayerNormalization", "RMSNormalization"}) {
    const Pattern norm = Pattern::Op(op, {x, 1});
    if (!match.Try(norm * scale)) continue;
    if (!FitsRows(*match[scale].constant(), match.NodeOf(norm))) return patch.Decline(kOtherShape);
    return patch.Replace(patch.Op(op, {match[x], match[scale]}, match.NodeOf(norm).attributes));
  }
  return false;
}

bool AbsorbNormBias(Patch& patch, const Context& /*context*/) {
  const Pattern x, scale, bias = Pattern::Constant(), norm = Pattern::Op("LayerNormalization", {x, scale});
  Match match(patch);
  if (!match.Try(norm + bias)) return false;
  if (!FitsRows(*match[bias].constant(), match.NodeOf(norm))) return patch.Decline(kOtherShape);
  return patch.Replace(
      patch.Op("LayerNormalization", {match[x], match[scale], match[bias]}, match.NodeOf(norm).attributes));
}

}  // namespace

Rules NormRules() {
  static constexpr Rule kRules[] = {
      {"Div", FuseLayerNorm, "layer norm", {.matches = "Sqrt", .makes = "CastLike LayerNormalization"}},
      {"Mul", FuseLayerNorm, "layer norm", {.matches = "Sqrt", .makes = "CastLike LayerNormalization"}},
      {"Add", FuseDistributedLayerNorm, "layer norm", {.matches = "Sqrt", .makes = "CastLike LayerNormalization Mul"}},
      {"Div", FuseRmsNorm, "RMS norm", {.matches = "Sqrt", .makes = "CastLike RMSNormalization"}},
      {"Mul", FuseRmsNorm, "RMS norm", {.matches = "Sqrt", .makes = "CastLike RMSNormalization"}},
      {"Mul", AbsorbScale, "scale into norm", {.matches = "LayerNormalization RMSNormalization"}},
      {"Add", AbsorbNormBias, "bias into norm", {.matches = "LayerNormalization"}},
      {"Mul", FuseCorrectedLayerNorm, "layer norm", {.matches = "Sqrt", .makes = "CastLike LayerNormalization"}},
  };
  return kRules;
}

}  // namespace ortolan
