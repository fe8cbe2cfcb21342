#include "passes/experts/labelled_product.h"

#include <algorithm>

namespace ortolan {
namespace {

// Axes that broadcast are numbered from the last one back, like those of an ellipsis.
Labels BroadcastLabels(int64_t rank) {
  Labels labels;
  while (rank > 0) labels.push_back(--rank);
  return labels;
}

Labels WithLabel(Labels labels, int64_t label) {
  labels.push_back(label);
  return labels;
}

}  // namespace

int64_t AxisOf(const Labels& labels, int64_t label) {
  const auto* found = std::ranges::find(labels, label);
  return found == labels.end() ? -1 : found - labels.begin();
}

std::optional<AxisLabels> LabelsOf(const Node& node) {
  if (node.InputCount() < 2 || !node.In(0)->info.shape || !node.In(1)->info.shape) return std::nullopt;
  const int64_t first = std::ssize(*node.In(0)->info.shape), second = std::ssize(*node.In(1)->info.shape);
  if (node.op == "MatMul") {
    AxisLabels labels = {{BroadcastLabels(first - 2), BroadcastLabels(second - 2)},
                         BroadcastLabels(std::max(first, second) - 2)};
    if (first > 1) labels.inputs[0].push_back('m');
    if (first > 1) labels.output.push_back('m');
    for (Labels& input : labels.inputs) input.push_back('k');
    if (second > 1) labels.inputs[1].push_back('n');
    if (second > 1) labels.output.push_back('n');
    return labels;
  }
  if (node.op != "Einsum") {
    return AxisLabels{{BroadcastLabels(first), BroadcastLabels(second)}, BroadcastLabels(std::max(first, second))};
  }
  if (node.InputCount() != 2) return std::nullopt;
  const EinsumEquation equation(node.attributes.String("equation"));
  const std::vector<Labels> inputs = {equation.Input(0, first), equation.Input(1, second)};
  for (const Labels& input : inputs) {
    if (std::ranges::any_of(input, [&](int64_t label) { return std::ranges::count(input, label) > 1; }))
      return std::nullopt;
  }
  return AxisLabels{{inputs[0], inputs[1]}, equation.Output(inputs)};
}

Wire Relabelled(Wire x, const Labels& from, const Labels& to) {
  Patch& patch = x.patch();
  Labels kept;
  Shape lost, order, gained;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    AxisOf(to, from[axis]) < 0 ? lost.push_back(axis) : kept.push_back(from[axis]);
  }
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const int64_t source = AxisOf(kept, to[axis]);
    source < 0 ? gained.push_back(axis) : order.push_back(source);
  }
  if (!lost.empty()) x = patch.Op("Squeeze", {x, patch.Ints(lost)});
  if (!std::ranges::is_sorted(order)) x = patch.Op("Transpose", {x}, {{"perm", order}});
  return gained.empty() ? x : patch.Op("Unsqueeze", {x, patch.Ints(gained)});
}

std::optional<RowProduct> RowProduct::Of(const Node& node, const AxisLabels& labels, size_t side, int64_t column) {
  const Labels &x = labels.inputs[1 - side], &weights = labels.inputs[side];
  const auto is_summed = [&](int64_t label) { return AxisOf(labels.output, label) < 0; };
  if (std::ranges::count_if(x, is_summed) != 1 || std::ranges::count_if(weights, is_summed) != 1) return std::nullopt;
  const int64_t depth = *std::ranges::find_if(x, is_summed);
  if (AxisOf(weights, depth) < 0 || AxisOf(weights, column) < 0 || AxisOf(x, column) >= 0) return std::nullopt;
  // Einsum would broadcast a depth of 1.
  const Dim& length = (*node.In(1 - side)->info.shape)[AxisOf(x, depth)];
  if (node.op == "Einsum" && length != (*node.In(side)->info.shape)[AxisOf(weights, depth)]) return std::nullopt;
  RowProduct product = {x, labels.output, {}, depth, column};
  for (const int64_t label : labels.output) {
    if (label != column) product.rows.push_back(label);
  }
  return product;
}

Wire RowProduct::AsExpertMatMul(Wire x_value, Wire stack, bool transposed, Wire choices, Wire needed) const {
  const Wire y = stack.patch().Op("ortolan:ExpertMatMul",
                                  {Relabelled(x_value, x, WithLabel(rows, depth)), stack, choices, Wire(), needed},
                                  {{"transB", transposed}});
  return Relabelled(y, WithLabel(rows, column), output);
}

}  // namespace ortolan
