#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "providers/plugin/excerpt.h"
#include "providers/plugin/plugins.h"
#include "providers/plugin/region_call.h"

namespace ortolan {
namespace {

using Nodes = std::vector<Node*>;

// Sorts a graph into alternating stages of unclaimed and claimed nodes. Each node goes to the first stage of its kind
// that its inputs allow, so values only flow forwards and the number of stages is minimal.
std::vector<Nodes> StagesOf(Graph& graph, const std::unordered_set<const Node*>& claimed) {
  std::vector<Nodes> stages;
  std::unordered_map<const Node*, size_t> stage_of;
  for (Node& node : graph.nodes) {
    size_t stage = 0;
    for (const Edge* input : node.inputs) {
      if (input != nullptr && input->producer() != nullptr) stage = std::max(stage, stage_of.at(input->producer()));
    }
    if ((stage % 2 == 1) != claimed.contains(&node)) ++stage;
    stages.resize(std::max(stages.size(), stage + 1));
    stages[stage_of[&node] = stage].push_back(&node);
  }
  return stages;
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Context& context, std::span<Assignment> rows) : context_(context) {
    Index(graph, rows);
  }

  void Offer(Graph& graph, const Delegate& delegate) {
    const std::unordered_set<const Node*> claimed = AskForClaims(graph, delegate);
    const std::vector<Nodes> stages = StagesOf(graph, claimed);
    for (size_t stage = 0; stage < stages.size() && !claimed.empty(); ++stage) {
      if (stage % 2 == 1) {
        Merge(graph, stages[stage], delegate);
      } else {
        for (Node* node : stages[stage]) graph.MoveToEnd(*node);
      }
    }
    for (const Node& node : graph.nodes) {
      for (const Body& body : node.bodies) Offer(*body.graph, delegate);
    }
  }

 private:
  void Index(const Graph& graph, std::span<Assignment> rows) {
    for (const Node& node : graph.nodes) {
      Assignment* const row = &rows[rows_.size()];
      rows_[&node] = row;
      for (const Body& body : node.bodies) Index(*body.graph, rows);
    }
  }

  std::unordered_set<const Node*> AskForClaims(Graph& graph, const Delegate& delegate) {
    Nodes offered;
    for (Node& node : graph.nodes) {
      if (node.provider != nullptr) continue;
      if (std::optional<std::string> reason = WhyNotShown(node)) {
        rows_.at(&node)->declined.emplace_back(&delegate, *std::move(reason));
      } else {
        offered.push_back(&node);
      }
    }
    std::unordered_set<const Node*> claimed;
    if (offered.empty()) return claimed;
    context_.CheckStop();
    const std::vector<std::optional<std::string>> reasons =
        delegate.Claim(WriteExcerpt(offered, Boundary(offered), names_));
    for (size_t i = 0; i < offered.size(); ++i) {
      if (const std::optional<std::string>& reason = reasons.at(i)) {
        rows_.at(offered[i])->declined.emplace_back(&delegate, *reason);
      } else {
        claimed.insert(offered[i]);
      }
    }
    return claimed;
  }

  // Puts one node at the end of the graph in place of these.
  void Merge(Graph& graph, const Nodes& nodes, const Delegate& delegate) {
    context_.CheckStop();
    const Boundary boundary(nodes);
    std::vector<ValueInfo> outputs;
    for (const Edge* output : boundary.outputs) outputs.push_back(output->info);
    Node region{.op = std::string(RegionCall::kRecord.name),
                .label = Format("region {} of {}", regions_, delegate.name()),
                .attributes = {{"provider", std::string(delegate.name())}, {"nodes", nodes.size()}},
                .inputs = boundary.inputs,
                .outputs = boundary.outputs,
                .record = &RegionCall::kRecord,
                .provider = &delegate};
    try {
      region.operation =
          std::make_shared<RegionCall>(delegate, WriteExcerpt(nodes, boundary, names_), std::move(outputs));
    } catch (...) {
      RethrowWithContext(Format("{}, which starts at {}", region.label, nodes.front()->label));
    }
    for (const Node* node : nodes) {
      Assignment& row = *rows_.extract(node).mapped();
      row.provider = &delegate;
      row.region = regions_;
    }
    ++regions_;
    graph.Insert(graph.nodes.end(), std::move(region));
    for (Node* node : nodes) graph.Erase(*node);
  }

  const Context& context_;
  std::unordered_map<const Node*, Assignment*> rows_;
  ValueNames names_;
  int64_t regions_ = 0;
};

}  // namespace

void Partition(Graph& graph, std::span<const Delegate* const> delegates, const Context& context,
               std::span<Assignment> rows) {
  Partitioner partitioner(graph, context, rows);
  for (const Delegate* delegate : delegates) partitioner.Offer(graph, *delegate);
}

}  // namespace ortolan
