#include <algorithm>
#include <cmath>

#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// The Conv, or the ConvTranspose of one group, that makes a value; or null.
Node* ConvolutionOf(const Edge* edge) {
  Node* transposed = MadeBy(edge, "ConvTranspose");
  return transposed != nullptr && transposed->attributes.Int("group", 1) == 1 ? transposed : MadeBy(edge, "Conv");
}

// The axis of its weights that counts output channels.
int64_t OutputAxis(const Node& conv) { return conv.op == "Conv" ? 0 : 1; }
int64_t OutputChannels(const Node& conv) { return conv.In(1)->constant.dim(OutputAxis(conv)); }

// A float32 convolution whose weights may be changed. Narrower ones would lose too much in being scaled.
Node* ConvolutionWithOwnWeights(const Edge* edge) {
  Node* conv = ConvolutionOf(edge);
  if (conv == nullptr || edge->readers().size() > 1) return nullptr;
  const Edge &weights = *conv->In(1), *bias = conv->In(2);
  const bool fit = weights.constant && weights.constant.type() == DataType::kFloat32 && weights.constant.rank() >= 3 &&
                   weights.readers().size() == 1 && (bias == nullptr || bias->constant);
  return fit ? conv : nullptr;
}

// y = conv * scale + shift, where each is a vector over the channels or has one element, or is no value.
bool ReplaceByAffine(Patch& patch, Node& conv, Wire scale, Wire shift) {
  Wire weights = patch.Use(conv.In(1)), bias = patch.Use(conv.In(2));
  const int64_t channels = OutputChannels(conv);
  if (scale) {
    Shape column(weights.constant()->rank(), 1);
    column[OutputAxis(conv)] = -1;
    weights = weights * patch.Op("Reshape", {scale, patch.Ints(column)});
    if (bias) bias = bias * scale;
  }
  if (shift) bias = bias ? bias + shift : patch.Op("Expand", {shift, patch.Ints({channels})});
  patch.Absorb(conv);
  return patch.Replace(patch.Op(conv.op, {patch.Use(conv.In(0)), weights, bias}, conv.attributes));
}

bool FoldBatchNorm(Patch& patch, const Context& /*context*/) {
  if (ConvolutionOf(patch.In(0).edge()) == nullptr) return false;
  Node* conv = ConvolutionWithOwnWeights(patch.In(0).edge());
  if (patch.In(0).edge()->readers().size() > 1) return patch.Decline("the convolution's result is also read elsewhere");
  if (conv == nullptr) return patch.Decline("the convolution's weights are shared, or are no float32 constants");
  if (patch.attributes().Flag("training_mode") || patch.OutputCount() != 1)
    return patch.Decline("it is in training mode");
  for (size_t input = 1; input <= 4; ++input) {
    const Tensor* constant = patch.Optional(input).constant();
    if (!constant || constant->type() != DataType::kFloat32 || constant->shape() != Shape{OutputChannels(*conv)})
      return patch.Decline("its parameters are no float32 constants with a value for each channel");
  }
  const Wire scale = patch.In(1) / patch.Op("Sqrt", {patch.In(4) + patch.attributes().Float("epsilon", 1e-5f)});
  return ReplaceByAffine(patch, *conv, scale, patch.In(2) - patch.In(3) * scale);
}

bool IsOneForEachChannel(const Tensor* constant, const Node& conv) {
  const Tensor& weights = conv.In(1)->constant;
  if (constant == nullptr || constant->type() != DataType::kFloat32 || constant->rank() > weights.rank()) return false;
  const int64_t axis = constant->rank() - weights.rank() + 1;
  const bool fits = constant->size() == 1 ||
                    (axis >= 0 && constant->size() == OutputChannels(conv) && constant->dim(axis) == constant->size());
  return fits && constant->size() > 0 &&
         std::ranges::all_of(constant->values<float>(), [](float x) { return std::isfinite(x); });
}

bool FoldArithmetic(Patch& patch, const Context& /*context*/) {
  for (const size_t side : {0, 1}) {
    Node* conv = ConvolutionWithOwnWeights(patch.In(side).edge());
    const Tensor* constant = patch.In(1 - side).constant();
    if (conv == nullptr || !IsOneForEachChannel(constant, *conv)) continue;
    const Wire vector = patch.Constant(constant->ViewAs({constant->size()}));
    return patch.root().op == "Mul" ? ReplaceByAffine(patch, *conv, vector, {})
                                    : ReplaceByAffine(patch, *conv, {}, vector);
  }
  return false;
}

// The amounts of a Pad that adds zeros around the spatial axes and does nothing else, as Conv lists them.
std::optional<std::vector<int64_t>> SpatialZeros(const Node& pad) {
  const Edge *amounts = pad.In(1), *fill = pad.In(2);
  const auto is_zero = [](const Tensor& x) { return x && x.size() == 1 && IsNumber(x.type()) && ToDouble(x) == 0; };
  if (pad.attributes.String("mode", "constant") != "constant" || !amounts->constant || pad.In(3) != nullptr ||
      amounts->constant.type() != DataType::kInt64 || (fill != nullptr && !is_zero(fill->constant))) {
    return std::nullopt;
  }
  const std::vector<int64_t> all = ToIntegers(amounts->constant);
  std::vector<int64_t> spatial;
  for (size_t i = 0; i < all.size(); ++i) {
    const bool is_spatial = i % std::max<size_t>(all.size() / 2, 1) >= 2;
    if (all[i] < 0 || all[i] > (is_spatial ? INT16_MAX : 0)) return std::nullopt;
    if (is_spatial) spatial.push_back(all[i]);
  }
  return spatial;
}

bool FoldPadding(Patch& patch, const Context& /*context*/) {
  Node* pad = MadeBy(patch.In(0).edge(), "Pad");
  std::optional<std::vector<int64_t>> pads = pad != nullptr ? SpatialZeros(*pad) : std::nullopt;
  Attributes attributes = patch.attributes();
  const std::string automatic = attributes.String("auto_pad", "NOTSET");
  std::vector<int64_t> own = attributes.Ints("pads");
  if (pad != nullptr && !pads)
    return patch.Decline("the Pad does more than add a constant amount of zeros around the image");
  if (!pads || (automatic != "NOTSET" && automatic != "VALID") || (!own.empty() && automatic == "VALID")) return false;
  if (own.empty()) own.resize(pads->size());
  if (own.size() != pads->size() || std::ranges::any_of(own, [](int64_t x) { return x < 0 || x > INT16_MAX; }))
    return false;
  for (size_t i = 0; i < own.size(); ++i) own[i] += (*pads)[i];
  attributes.Remove("auto_pad");
  attributes.Set({"pads", own});
  patch.Absorb(*pad);
  return patch.Upgrade({patch.Use(pad->In(0)), patch.In(1), patch.Optional(2)}, std::move(attributes));
}

}  // namespace

Rules ConvolutionRules() {
  static constexpr Rule kRules[] = {
      {"BatchNormalization",
       FoldBatchNorm,
       "batch norm into convolution",
       {.matches = "Conv ConvTranspose", .makes = "Add CastLike Div Expand Mul Reshape Sqrt Sub"}},
      {"Mul", FoldArithmetic, "constant into convolution", {.matches = "Conv ConvTranspose", .makes = "Reshape"}},
      {"Add", FoldArithmetic, "constant into convolution", {.matches = "Conv ConvTranspose", .makes = "Expand"}},
      {"Conv", FoldPadding, "padding into convolution", {.matches = "Pad"}}};
  return kRules;
}

}  // namespace ortolan
