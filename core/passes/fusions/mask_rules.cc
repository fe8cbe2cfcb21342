// Brings the ways in which exporters mask the scores of attention to the two that its fusion knows: one added mask, or
// one mask that replaces the scores where it is low and is added elsewhere.

#include <algorithm>

#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

constexpr int kMostMaskSteps = 5;
// Adding a score or a bias to such a value leaves it as it is.
constexpr double kAbsorbingFill = -1e30;

// A node that changes the scores, which are its input `scores`.
struct MaskStep {
  Node* node;
  size_t scores;
};
using MaskSteps = SmallVector<MaskStep>;

std::optional<double> FillOf(const Edge* edge) {
  const Tensor& fill = edge->constant;
  return fill && fill.size() == 1 && ToDouble(fill) < 0 ? std::optional(ToDouble(fill)) : std::nullopt;
}

// Lists the steps from a product, with any factors, to `edge`. Returns the scores before the first, or null.
Edge* ScoresBefore(Edge* edge, MaskSteps& steps, int depth = 0) {
  Node* node = edge->producer();
  if (node == nullptr || edge->readers().size() > 1 || !edge->info.shape || depth > kMostMaskSteps) return nullptr;
  if (node->op == "MatMul") return edge;
  if (node->op == "Mul" || node->op == "Div") {
    MaskSteps inner;
    const bool scales = ScalarOf(node->In(1)) && ScoresBefore(node->In(0), inner, depth + 1) != nullptr;
    return scales && inner.empty() ? edge : nullptr;
  }
  for (size_t input = 0; input < node->InputCount(); ++input) {
    const bool fills =
        node->op == "Where" && input > 0 && FillOf(node->In(3 - input)) && !node->attributes.Has(kFillsScores);
    if (!fills && node->op != "Add" && (node->op != "Reshape" || input > 0)) continue;
    if (Edge* scores = ScoresBefore(node->In(input), steps, depth + 1)) {
      steps.push_back({node, input});
      return scores;
    }
  }
  return nullptr;
}

// Without an Expand to the shape of the scores, which would make the mask as large as they are.
Edge* Unexpanded(Edge* condition, const Edge& scores, const Edge& result, bool reshaped) {
  const Node* expand = MadeBy(condition, "Expand");
  if (expand == nullptr || reshaped || !expand->In(0)->info.shape) return condition;
  return Broadcast(*expand->In(0)->info.shape, *scores.info.shape) == result.info.shape ? expand->In(0) : condition;
}

bool JoinMasks(Patch& patch, const Context& /*context*/) {
  const auto is_attention = [](const Reader& reader) {
    return reader.node != nullptr && IsListed(reader.node->op, "IsNaN MatMul Where");
  };
  if (patch.In(0).type() != DataType::kFloat32 ||
      !std::ranges::all_of(patch.root().outputs[0]->readers(), is_attention))
    return false;
  MaskSteps steps;
  const Wire scores = patch.Use(ScoresBefore(patch.In(0).edge(), steps));
  if (!scores || steps.empty() || (steps.size() == 1 && steps[0].node->op != "Where")) return false;

  const Wire zero = patch.Constant(Tensor::Scalar(0.0F));
  Wire mask;
  std::optional<double> fill_level;
  bool reshaped = false;
  for (const auto& [node, input] : steps) {
    patch.Absorb(*node);
    Wires inputs;
    for (Edge* edge : node->inputs) inputs.push_back(patch.Use(edge));
    inputs[input] = mask ? mask : zero;
    if (node->op == "Where") {
      const double fill = *FillOf(node->In(3 - input));
      if (steps.size() > 1 && fill > kAbsorbingFill) return false;
      fill_level = steps.size() > 1 ? kAbsorbingFill : fill;
      inputs[0] = patch.Use(Unexpanded(node->In(0), *node->In(input), *node->outputs[0], reshaped));
    } else if (node->op == "Reshape" && !std::exchange(reshaped, true)) {
      // Attention within windows adds their mask between a Reshape and one that undoes it. The mask takes that detour.
      if (node->In(0)->info.shape != scores.info().shape || patch.In(0).info().shape != scores.info().shape)
        return false;
      inputs[0] = patch.Op("Expand", {inputs[0], patch.Op("Shape", {scores})});
    }
    mask = node->op == "Add" && !mask ? inputs[1 - input] : patch.Op(node->op, inputs, node->attributes);
  }
  Wire masked = scores + mask;
  if (fill_level) {
    const Wire is_low =
        patch.Op("LessOrEqual", {mask, patch.Constant(Tensor::Scalar(static_cast<float>(*fill_level)))});
    masked = patch.Op("Where", {is_low, mask, masked}, {{kFillsScores, 1}});
  }
  return patch.Replace(patch.Op("Softmax", {masked}, patch.attributes()));
}

}  // namespace

Rules MaskRules() {
  static constexpr Rule kRules[] = {
      {"Softmax", JoinMasks, "", {.matches = "Where", .makes = "Add Expand LessOrEqual Shape"}}};
  return kRules;
}

}  // namespace ortolan
