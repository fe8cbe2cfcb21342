#include "passes/engine/sweep.h"

#include <algorithm>

#include "base/error.h"
#include "passes/canonical/half_precision.h"
#include "passes/canonical/size_chains.h"
#include "passes/engine/fusion_log.h"
#include "passes/engine/inference.h"

namespace ortolan {

// One sweep of one graph.
class Sweeper::Walk {
 public:
  Walk(Sweeper& sweeper, Graph& graph, Rules rules, const Provider* provider, bool is_body)
      : sweeper_(sweeper), graph_(graph), rules_(rules), provider_(provider), is_body_(is_body) {}

  void Run() {
    for (auto next = graph_.nodes.begin(); next != graph_.nodes.end();) graph_.RemoveIfUnread(*next++);
    for (Edge* input : graph_.inputs) sizes_.Note(*input);
    for (auto next = graph_.nodes.begin(); next != graph_.nodes.end();) {
      sweeper_.context_.CheckStop();
      try {
        next = Visit(*next);
      } catch (...) {
        RethrowWithContext(next->label);
      }
    }
  }

 private:
  using Next = std::optional<Graph::Place>;

  Next Try(Node& node, FunctionRef<bool(Patch&)> rewrite, std::string_view makes = {}, std::string_view fusion = {}) {
    Patch patch(node, makes);
    const bool filled = rewrite(patch);
    FusionLog* log = fusion.empty() ? nullptr : sweeper_.settings_.log;
    if (log == nullptr) return filled ? patch.Apply(graph_) : std::nullopt;
    const Next next = filled ? log->Apply(fusion, patch, graph_) : std::nullopt;
    if (!next && !patch.reason().empty()) log->Add({fusion, node.label, {}, patch.reason()});
    return next;
  }

  // A fusion that is refused is skipped, but a refused lowering is an error.
  Next Lower(Node& node, const Operator& record) {
    Patch patch(node, record.makes);
    if (record.lower == nullptr || !record.lower(patch)) return std::nullopt;
    const Next next = patch.Apply(graph_);
    if (!next) Fail(ErrorCode::kNotImplemented, "{}", patch.reason());
    return next;
  }

  Graph::Place Visit(Node& node) {
    if (node.operation == nullptr) {
      const Operator* record = sweeper_.registry_.Find(node.op);
      if (record == nullptr) Fail(ErrorCode::kNotImplemented, "needs the operator {}, which this build lacks", node.op);
      if (const Next next = Lower(node, *record)) return *next;
      Bind(node, *record);
    }
    SweepBodies(node);
    if (!Infer(node)) return std::next(node.place);
    if (const Next next = Rewrite(node)) return *next;
    for (Edge* output : node.outputs) {
      if (output != nullptr) sizes_.Note(*output);
    }
    return std::next(node.place);
  }

  // In a body, a mismatch of shapes is reported only when the node runs, since a branch may never be taken.
  bool Infer(const Node& node) const {
    try {
      InferOutputs(node);
      return true;
    } catch (const Error&) {
      if (!is_body_) throw;
      return false;
    }
  }

  // Whether folding the node must wait for a later pass.
  bool DefersFolding(const Node& node) {
    if (sweeper_.settings_.defer_halves && ComputesHalves(node)) return true;
    if (!sweeper_.settings_.defer_quantized || node.op != "DequantizeLinear") return false;
    const Tensor& levels = node.In(0)->constant;
    if (!levels || levels.rank() < 2 || !IsInteger(levels.type()) || SizeOf(levels.type()) != 1) return false;
    return sweeper_.has_deferred_ = true;
  }

  Next Rewrite(Node& node) {
    Next next;
    if (sweeper_.settings_.fold) {
      next = Try(node, &SizeChains::ReplaceByConstant);
      if (!next && !DefersFolding(node)) next = Try(node, [&](Patch& patch) { return sweeper_.folder_.Fold(patch); });
      if constexpr (IsBuilt(SizeChains::kDeclaration.matches)) {
        if (!next && sweeper_.settings_.fuse_sizes)
          next = Try(node, [&](Patch& patch) { return sizes_.ReplaceBySizes(patch); }, SizeChains::kDeclaration.makes);
      }
    }
    if (next || (provider_ != nullptr && node.provider != provider_)) return next;
    for (const Rule& rule : rules_) {
      if (!rule.op.empty() && rule.op != node.op) continue;
      next = Try(
          node, [&](Patch& patch) { return rule.rewrite(patch, sweeper_.context_); }, rule.declaration.makes,
          rule.fusion);
      if (next) break;
    }
    return next;
  }

  void SweepBodies(Node& node) {
    if (node.bodies.empty()) return;
    for (const Body& body : node.bodies) {
      const auto captured = std::span(body.graph->inputs).last(node.captures);
      for (size_t i = 0; i < node.captures; ++i) {
        const Edge& outer = *node.inputs[node.InputCount() + i];
        captured[i]->info = outer.info;
        captured[i]->contents = outer.contents;
        if (!captured[i]->readers().empty()) captured[i]->constant = outer.constant;
      }
    }
    DropNeedlessCaptures(node);
    for (const Body& body : node.bodies) Walk(sweeper_, *body.graph, rules_, provider_, true).Run();
  }

  // Drops the captures that the bodies now hold as constants of their own.
  void DropNeedlessCaptures(Node& node) {
    const size_t own = node.InputCount();
    const std::vector<Edge*> captures(node.inputs.begin() + static_cast<ptrdiff_t>(own), node.inputs.end());
    const auto drop = [&](std::vector<Edge*> edges) {
      const size_t first = edges.size() - captures.size();
      size_t kept = first;
      for (size_t i = 0; i < captures.size(); ++i) {
        if (!captures[i]->constant) edges[kept++] = edges[first + i];
      }
      edges.resize(kept);
      return edges;
    };
    for (const Body& body : node.bodies) body.graph->inputs = drop(body.graph->inputs);
    Graph::SetInputs(node, drop(node.inputs.vector()));
    node.captures = node.inputs.size() - own;
  }

  Sweeper& sweeper_;
  Graph& graph_;
  Rules rules_;
  const Provider* provider_;
  bool is_body_;
  SizeChains sizes_;
};

void Sweeper::Sweep(Graph& graph, const RuleSets& rule_sets, const Provider* provider) {
  std::vector<Rule> rules;
  for (const auto set : rule_sets) {
    for (const Rule& rule : set != nullptr ? set() : Rules()) {
      if (rule.rewrite != nullptr) rules.push_back(rule);
    }
  }
  Walk(*this, graph, rules, provider, false).Run();
}

void Sweeper::FoldQuantizedWeights(Graph& graph) {
  settings_.defer_quantized = false;
  if (has_deferred_) Sweep(graph);
}

}  // namespace ortolan
