#include "passes/fusions/projections.h"

#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "graph/patch.h"
#include "ops/common/conversions.h"
#include "passes/engine/fusion_log.h"

namespace ortolan {
namespace {

constexpr std::string_view kLowBits = "com.microsoft:MatMulNBits";

bool IsOwnConstant(const Edge* edge) { return edge != nullptr && edge->constant && edge->readers().size() == 1; }

Edge* MatrixOf(const Node& linear) { return StoredWeights(linear.In(1)); }

bool IsMergeable(const Node& node) {
  if (node.op == kLowBits) {
    return node.InputCount() <= 4 && IsOwnConstant(node.In(1)) && node.In(1)->constant.size() > 0 &&
           IsOwnConstant(node.In(2)) && (node.In(3) == nullptr || IsOwnConstant(node.In(3)));
  }
  return node.op == "ortolan:Linear" && IsOwnConstant(MatrixOf(node)) && MatrixOf(node)->constant.rank() == 2 &&
         (node.In(2) == nullptr || node.In(2)->constant);
}

int64_t WidthOf(const Node& node) {
  return node.op == kLowBits ? node.attributes.Int("N") : MatrixOf(node)->constant.dim(1);
}

// Whether two mergeable products store their weights in one way.
bool AreAlike(const Node& a, const Node& b) {
  if (a.op != b.op) return false;
  if (a.op != kLowBits) return MatrixOf(a)->info.type == MatrixOf(b)->info.type;
  Attributes format = b.attributes;
  format.Set({"N", WidthOf(a)});
  const auto zeros = [](const Node& node) {
    return node.In(3) != nullptr ? node.In(3)->info.type : DataType::kUnknown;
  };
  return format == a.attributes && zeros(a) == zeros(b);
}

Wire JoinLinears(Patch& patch, const std::vector<Node*>& siblings) {
  Wires weights, biases;
  for (const Node* node : siblings) {
    weights.push_back(patch.Use(MatrixOf(*node)));
    const Wire bias = patch.Use(node->In(2));
    biases.push_back(bias ? bias : patch.Op("Expand", {patch.Scalar(0, patch.In(1)), patch.Ints({WidthOf(*node)})}));
  }
  Wire matrix = patch.Op("Concat", weights, {{"axis", 1}});
  if (const Node* widening = patch.In(1).edge()->producer())
    matrix = patch.Op(*widening->record, widening->operation, {matrix});
  return patch.Op("ortolan:Linear", {patch.In(0), matrix, patch.Op("Concat", biases, {{"axis", 0}})});
}

// Codes, scales and zero points are stored column by column, so concatenating them joins the columns.
Wire JoinLowBits(Patch& patch, const std::vector<Node*>& siblings, int64_t width) {
  Wires inputs = patch.Inputs();
  for (size_t input = 1; input < inputs.size(); ++input) {
    Wires parts;
    for (const Node* node : siblings)
      parts.push_back(patch.Op("Reshape", {patch.Use(node->In(input)), patch.Ints({-1})}));
    inputs[input] = patch.Op("Concat", parts, {{"axis", 0}});
  }
  Attributes attributes = patch.attributes();
  attributes.Set({"N", width});
  return patch.Op(patch.root().op, inputs, std::move(attributes));
}

void MergeProducts(Graph& graph, const std::vector<Node*>& siblings) {
  Patch patch(*siblings.front(), kMergesProjections.makes);
  Shape widths;
  for (const Node* node : siblings) widths.push_back(WidthOf(*node));
  const Wire product = patch.root().op == kLowBits
                           ? JoinLowBits(patch, siblings, std::accumulate(widths.begin(), widths.end(), int64_t{0}))
                           : JoinLinears(patch, siblings);
  const Wires parts = patch.Op("Split", {product, patch.Ints(widths)}, {{"axis", -1}}, siblings.size());
  patch.Replace(parts.front());
  if (!patch.Apply(graph)) return;
  for (size_t i = 1; i < siblings.size(); ++i) {
    graph.Forward(*siblings[i]->outputs.front(), *parts[i].edge());
    graph.RemoveIfUnread(*siblings[i]);
  }
}

bool ReadsProjections(const Node& node) { return node.op.ends_with("Attention") || node.op == "ortolan:Gate"; }

// Looks through a node that only views, converts, rotates or appends a projection, and returns its input; or null.
const Edge* SourceOf(const Edge& edge) {
  const Node* node = edge.producer();
  if (node == nullptr) return nullptr;
  if (node->op == "ortolan:Append") return node->In(1);
  if (node->record == &ConvertOperator()) return node->In(0);
  const bool rotates = node->op == "ortolan:RotateHalves" || node->op.ends_with("RotaryEmbedding");
  return edge.readers().size() == 1 && (rotates || node->record->traits.view) ? node->In(0) : nullptr;
}

// The products whose results only attention or a gate reads. Merging others could cost them a fused activation or
// residual.
std::unordered_set<const Node*> FindProjections(const Graph& graph) {
  std::unordered_set<const Node*> projections;
  for (const Node& node : graph.nodes) {
    if (!ReadsProjections(node)) continue;
    for (size_t input = 0; input < 3; ++input) {
      const Edge* edge = node.In(input);
      if (edge == nullptr) continue;
      while (const Edge* source = SourceOf(*edge)) edge = source;
      if (edge->readers().size() == 1 && edge->producer() != nullptr && IsMergeable(*edge->producer()))
        projections.insert(edge->producer());
    }
  }
  return projections;
}

}  // namespace

void MergeProjections(Graph& graph, FusionLog* log) {
  const std::unordered_set<const Node*> projections = FindProjections(graph);
  std::unordered_map<const Edge*, size_t> group_of_input;
  std::vector<std::vector<Node*>> groups;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) MergeProjections(*body.graph, log);
    if (!projections.contains(&node)) continue;
    const auto [entry, is_new] = group_of_input.emplace(node.In(0), groups.size());
    if (is_new) groups.emplace_back();
    std::vector<Node*>& group = groups[entry->second];
    if (is_new || AreAlike(*group.front(), node)) group.push_back(&node);
  }
  for (const std::vector<Node*>& group : groups) {
    if (group.size() < 2) continue;
    if (log != nullptr)
      log->Add({"merged projections", group.front()->label, std::vector(group.size(), group.front()->op)});
    MergeProducts(graph, group);
  }
}

}  // namespace ortolan
