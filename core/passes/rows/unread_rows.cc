#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "passes/rows/region.h"
#include "passes/rows/skipping.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

constexpr auto kIsWorthSkipping = [](const Node& node) {
  return IsProduct(node) || IsNorm(node) || node.op.ends_with("Softmax") || node.op.ends_with("Attention");
};

// x[:, tokens - 1] becomes x[:, -1], which stays right when the rows before it are gone.
void CountFromEnd(Graph& graph, Node& gather) {
  if (gather.op != "Gather" || !gather.In(0)->info.shape || !gather.Wants(0) || !gather.outputs[0]->info.shape) return;
  const Dims& shape = *gather.In(0)->info.shape;
  const Edge& index = *gather.In(1);
  if (index.info.shape != Dims() || (!index.constant && !index.contents)) return;
  const Dim place = index.constant ? Dim(ToInteger(index.constant)) : (*index.contents)[0];
  const Dim& count = shape[NormalizeAxis(gather.attributes.Int("axis", 0), std::ssize(shape))];
  if (count == 1 || place != count - 1) return;
  Edge* last = graph.AddEdge("");
  last->SetConstant(Tensor::Scalar(int64_t{-1}));
  graph.Redirect({&gather, 1}, *last);
}

// What all readers of a value pick together.
std::optional<PickedRows> CommonPick(const Edge& edge) {
  std::optional<PickedRows> common;
  for (const Reader& reader : edge.readers()) {
    const std::optional<PickedRows> picked = PickOf(reader);
    if (!picked) return std::nullopt;
    if (!common) common = picked;
    if (picked->axis != common->axis || picked->pick.from_end != common->pick.from_end) return std::nullopt;
    common->pick.count = std::max(common->pick.count, picked->pick.count);
  }
  return common;
}

class UnreadRows {
 public:
  UnreadRows(Graph& graph, FusionLog* log) : graph_(graph), log_(log), sizes_(graph) {
    for (const Node& node : graph.nodes) {
      for (const Edge* output : node.outputs) order_.emplace(output, order_.size() + 1);
    }
  }

  bool Skip(Edge& picked) {
    const std::optional<PickedRows> rows = CommonPick(picked);
    if (!rows || picked.producer() == nullptr) return false;
    const Dim tokens = (*picked.info.shape)[rows->axis];
    if (!MayBeAtLeast(tokens, rows->pick.count + 1)) return false;
    RowRegion region(sizes_, 1, tokens);
    for (size_t i = 0; i < picked.readers().size(); ++i) region.Request(picked, {.token = {rows->axis}});
    Grow(region, *picked.producer());

    std::vector<RowRegion::Member>& members = region.members();
    std::ranges::sort(members, {}, [&](const RowRegion::Member& member) { return OrderOf(*member.node); });
    if (!region.Trim(kIsWorthSkipping, [](const Node&) { return false; })) return false;
    if (std::ranges::none_of(members, [](const RowRegion::Member& member) { return kIsWorthSkipping(*member.node); }))
      return false;
    const Node& first = *members.front().node;
    const std::optional<LikelySizes::Check> check = region.Check({});
    const auto comes_later = [&](const Edge* edge) {
      return edge->producer() != nullptr && order_.at(edge) >= OrderOf(first);
    };
    if (!check || std::ranges::any_of(check->inputs, comes_later)) return false;

    region.Report(log_, "unread rows");
    Edge* checked = graph_.AddEdge("");
    const PlanEdges plan = {graph_.AddEdge(""), graph_.AddEdge("")};
    InsertBound(graph_, first.place, first, check->operation, check->inputs, {checked});
    InsertBound(graph_, first.place, first, PlanPick(rows->pick), {checked}, {plan.sizes, plan.rows});
    region.Follow(graph_, plan, Skipped::kUnreadRows);
    for (const RowRegion::Member& member : members) planned_.insert(member.node);
    return true;
  }

 private:
  size_t OrderOf(const Node& node) const {
    return order_.at(*std::ranges::find_if(node.outputs, [](const Edge* edge) { return edge != nullptr; }));
  }

  void Grow(RowRegion& region, Node& last) const {
    std::unordered_set<const Node*> joined;
    for (std::vector<Node*> candidates = {&last}; !candidates.empty();) {
      Node* node = candidates.back();
      candidates.pop_back();
      if (node == nullptr || joined.contains(node) || planned_.contains(node)) continue;
      std::optional<RowRegion::Member> member = region.Trace(*node);
      if (!member) continue;
      joined.insert(node);
      for (const RowRegion::Operand& operand : member->operands)
        candidates.push_back(node->In(operand.input)->producer());
      region.Add(*std::move(member));
    }
  }

  Graph& graph_;
  FusionLog* log_;
  LikelySizes sizes_;
  std::unordered_map<const Edge*, size_t> order_;
  std::unordered_set<const Node*> planned_;  // A node follows one plan at most.
};

}  // namespace

bool SkipUnreadRows(Graph& graph, FusionLog* log) {
  bool changed = false;
  std::vector<Edge*> picked;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) changed |= SkipUnreadRows(*body.graph, log);
    if (node.op != "Gather" && node.op != "Slice") continue;
    Edge* whole = node.In(0);
    if (whole->producer() == nullptr) continue;
    CountFromEnd(graph, node);
    if (whole->readers().front().node == &node && PickOf({&node, 0})) picked.push_back(whole);
  }
  if (picked.empty()) return changed;
  UnreadRows rows(graph, log);
  for (auto edge = picked.rbegin(); edge != picked.rend(); ++edge) changed |= rows.Skip(**edge);
  return changed;
}

}  // namespace ortolan
