// A mixture of experts, exported without an operator of its own, does far more work than it needs to, in one of three
// ways. Each rule makes its products read only the experts that were chosen, grouped by expert.

#include <algorithm>

#include "ops/common/conversions.h"
#include "passes/engine/pattern.h"
#include "passes/experts/labelled_product.h"
#include "passes/experts/skippable_rows.h"
#include "passes/rules.h"

namespace ortolan {
namespace {

// Smaller matrices are cheaper to copy than to pack, since each is padded to whole panels.
constexpr int64_t kNarrowestExpert = 16;
constexpr std::string_view kRouters = "ArgMax Hardmax TopK";
// How far a rule looks back for the router.
constexpr size_t kMostNodesOfRouter = 48;
constexpr int kMostStepsFromGate = 8;

// The choices of a Gather or a GatherND that picks whole matrices from a stack, or no value.
Wire ChoicesOfGather(Patch& patch, const Node& gather) {
  if (gather.op != "Gather" && gather.op != "GatherND") return {};
  const std::optional<Dims>&stack = gather.In(0)->info.shape, &indices = gather.In(1)->info.shape;
  const auto is_wide = [](const Dim& size) { return size.known() && size.value() >= kNarrowestExpert; };
  if (!stack || stack->size() != 3 || !is_wide((*stack)[1]) || !is_wide((*stack)[2]) || !indices) return {};
  const Wire choices = patch.Use(gather.In(1));
  if (gather.op == "Gather") return NormalizeAxis(gather.attributes.Int("axis", 0), 3) == 0 ? choices : Wire();
  if (gather.attributes.Int("batch_dims", 0) != 0 || indices->empty() || indices->back() != 1) return {};
  return patch.Op("Squeeze", {choices, patch.Ints({-1})});
}

// The export copies an expert's weights for each token: MatMul(Gather(weights, choices), x).
bool GroupGatheredExperts(Patch& patch, const Context& /*context*/) {
  const std::optional<AxisLabels> labels = LabelsOf(patch.root());
  if (!labels || !IsFloat(patch.In(0).type())) return false;
  for (const size_t side : {0, 1}) {
    Labels own = labels->inputs[side];
    const Node* node = patch.In(side).edge()->producer();
    if (node != nullptr && node->op == "Transpose" && node->attributes.Has("perm")) {
      const Shape order = NormalizeAxes(node->attributes.Ints("perm"), std::ssize(own));
      for (size_t axis = 0; axis < order.size(); ++axis) own[order[axis]] = labels->inputs[side][axis];
      node = node->In(0)->producer();
    }
    // Weights in 16 bits are widened after they have been gathered.
    if (node != nullptr && node->record == &ConvertOperator() && patch.In(side).type() == DataType::kFloat32) {
      node = node->In(0)->producer();
    }
    const Wire choices = node != nullptr ? ChoicesOfGather(patch, *node) : Wire();
    if (!choices) continue;
    const int64_t first = own[own.size() - 2], second = own.back();
    const bool transposed = AxisOf(labels->output, second) < 0;
    const std::optional<RowProduct> product = RowProduct::Of(patch.root(), *labels, side, transposed ? first : second);
    if (!product || product->depth != (transposed ? second : first)) continue;
    own.resize(own.size() - 2);
    return patch.Replace(product->AsExpertMatMul(patch.In(1 - side), patch.Use(StoredWeights(node->In(0))), transposed,
                                                 Relabelled(choices, own, product->rows), {}));
  }
  return false;
}

// Whether a value comes from a router's choice, and so is likely to be mostly zeros. This only decides whether a
// rewrite is worth making: which rows are skipped is found in each run, from the values themselves.
bool ComesFromChoice(const Edge& gate) {
  SmallVector<const Node*, kMostNodesOfRouter> nodes;
  const auto add_producer = [&](const Edge* edge) {
    const Node* node = edge != nullptr ? edge->producer() : nullptr;
    if (node != nullptr && nodes.size() < kMostNodesOfRouter && std::ranges::count(nodes, node) == 0)
      nodes.push_back(node);
  };
  add_producer(&gate);
  for (size_t next = 0; next < nodes.size(); ++next) {
    const Node& node = *nodes[next];
    if (node.op == "TopK" || node.op == "ArgMax" || node.op == "Hardmax") return true;
    if (node.op == "ortolan:Sizes" || node.op == "Shape" || IsProductWithWeights(node)) continue;
    std::ranges::for_each(node.inputs, add_producer);
  }
  return false;
}

// The one axis of `y` along which the gate is repeated, if it has a number of its own for all else. Otherwise -1.
int64_t FeatureAxis(const Dims& y, const Labels& y_labels, const Dims& gate, const Labels& gate_labels) {
  for (size_t axis = 0; axis < gate.size(); ++axis) {
    const int64_t twin = AxisOf(y_labels, gate_labels[axis]);
    if (gate[axis] != 1 && (twin < 0 || y[twin] != gate[axis])) return -1;
  }
  int64_t features = -1;
  for (int64_t axis = 0; axis < std::ssize(y); ++axis) {
    const int64_t twin = AxisOf(gate_labels, y_labels[axis]);
    if (y[axis] == 1 || (twin >= 0 && gate[twin] != 1)) continue;
    if (features >= 0) return -1;
    features = axis;
  }
  return features;
}

// The export computes every expert for every token, and multiplies the results by a gate that is zero for most. The
// root is that multiplication, or a product that also sums over the experts, or a Where that has the gate as condition.
bool SkipGatedExperts(Patch& patch, const Context& context) {
  const std::optional<AxisLabels> labels = LabelsOf(patch.root());
  for (size_t side = patch.root().op == "Where" ? 1 : 0; labels && side < 2; ++side) {
    const Wire y = patch.In(side), gate = patch.In(1 - side);
    const Labels &y_labels = labels->inputs[side], &gate_labels = labels->inputs[1 - side];
    const int64_t features = FeatureAxis(*y.info().shape, y_labels, *gate.info().shape, gate_labels);
    if (features < 0 || y.type() != DataType::kFloat32 || !ComesFromChoice(*gate.edge())) continue;
    Wires inputs = patch.Inputs();
    inputs[side] = ComputedWhereNeeded(patch, context, *y.edge(), Relabelled(gate, gate_labels, y_labels), features);
    if (inputs[side]) return patch.Upgrade(inputs, patch.attributes());
  }
  return false;
}

// Whether most rows of a value are likely to be all zeros, since a gate multiplied them or what they came from.
bool IsGated(const Edge& value, int steps = kMostStepsFromGate) {
  const Node* node = value.producer();
  if (node == nullptr || steps == 0) return false;
  if (node->op == "Mul" || node->op == "ortolan:Gate") {
    return std::ranges::any_of(node->inputs, [&](const Edge* factor) {
      const std::optional<Dims>& shape = factor->info.shape;
      return shape && !shape->empty() && shape->back() == 1 ? ComesFromChoice(*factor) : IsGated(*factor, steps - 1);
    });
  }
  constexpr std::string_view kKeepingZeros[] = {"Reshape",
                                                "Flatten",
                                                "Squeeze",
                                                "Unsqueeze",
                                                "Transpose",
                                                "Split",
                                                "Slice",
                                                "Relu",
                                                "Swish",
                                                "Gelu",
                                                "ortolan:ExpertMatMul",
                                                "ortolan:LowBitExpertMatMul"};
  return std::ranges::count(kKeepingZeros, node->op) > 0 && IsGated(*node->In(0), steps - 1);
}

// The export multiplies the experts' inputs by the gate, as Llama 4 does, so most of their rows are zeros.
bool SkipZeroRows(Patch& patch, const Context& context) {
  Edge* rows = RowsOfProduct(patch.root());
  if (rows == nullptr || !IsGated(*rows)) return false;
  const Wire y =
      SkippingZeroRows(patch, context, patch.root(), patch.Op("ReduceL1", {patch.Use(rows), patch.Ints({-1})}));
  return y && patch.Replace(y);
}

}  // namespace

Rules ExpertRules() {
  // A minimal build without a router does without these rules, even where the choices are an input of the model.
  constexpr Declaration kGroups = {.matches = kRouters, .makes = "Squeeze Transpose Unsqueeze ortolan:ExpertMatMul"};
  constexpr Declaration kSkips = {.matches = kRouters,
                                  .makes =
                                      "Add Cast LessOrEqual Not Or ReduceL1 ReduceSumSquare Slice Squeeze Transpose "
                                      "Unsqueeze ortolan:ExpertMatMul ortolan:LowBitExpertMatMul"};
  static constexpr Rule kRules[] = {
      {"MatMul", GroupGatheredExperts, "gathered experts", kGroups},
      {"Einsum", GroupGatheredExperts, "gathered experts", kGroups},
      {"Mul", SkipGatedExperts, "unchosen experts", kSkips},
      {"MatMul", SkipGatedExperts, "unchosen experts", kSkips},
      {"Einsum", SkipGatedExperts, "unchosen experts", kSkips},
      {"Where", SkipGatedExperts, "unchosen experts", kSkips},
      {"MatMul", SkipZeroRows, "unchosen experts", kSkips},
      {"Einsum", SkipZeroRows, "unchosen experts", kSkips},
      {"com.microsoft:MatMulNBits", SkipZeroRows, "unchosen experts", kSkips},
  };
  return kRules;
}

}  // namespace ortolan
