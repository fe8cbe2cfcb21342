#pragma once

#include <array>
#include <span>
#include <string_view>

#include "base/threads/context.h"
#include "graph/patch.h"
#include "ops/common/registry.h"
#include "passes/engine/folding.h"

namespace ortolan {

class FusionLog;

// Looks at a node, the patch's root, and at what leads to it. Returns whether it has filled in the patch.
struct Rule {
  using Rewrite = bool (*)(Patch& patch, const Context& context);

  // A rule that could never apply in this build stays empty, so that its code is not linked.
  constexpr Rule(std::string_view op, Rewrite rewrite, std::string_view fusion = {}, Declaration declaration = {}) {
    if (!IsBuilt(op) || !IsBuilt(declaration.matches)) return;
    this->op = op;
    this->rewrite = rewrite;
    this->fusion = fusion;
    this->declaration = declaration;
  }

  std::string_view op;  // Of the roots that it is shown, or empty for all.
  Rewrite rewrite = nullptr;
  std::string_view fusion;  // What the profiler calls it. A rule that only changes a form has no name.
  Declaration declaration;
};

using Rules = std::span<const Rule>;
// The rules of one sweep, in the order in which they are tried.
using RuleSets = std::array<Rules (*)(), 6>;

// A sweep visits each node of a graph once, from the first to the last. It lowers the node to the newest opset, makes
// its operation, infers its outputs, and then tries constant folding and the rules. The nodes of a patch are visited
// next, so one rule can build on another's work.
class Sweeper {
 public:
  struct Settings {
    bool fold = true;
    // Whether shape arithmetic becomes Ortolan's own operator, which no other runtime could read.
    bool fuse_sizes = true;
    // Whether dequantising constant weights waits for FoldQuantizedWeights, so that providers can pack them.
    bool defer_quantized = false;
    // Whether arithmetic on 16-bit constants waits for WidenHalves.
    bool defer_halves = false;
    FusionLog* log = nullptr;
  };

  Sweeper(const Registry& registry, const Context& context, Settings settings, int64_t weight_bytes)
      : registry_(registry), context_(context), settings_(settings), folder_(context, weight_bytes) {}

  // With a provider, the rules see only the nodes that it has claimed.
  void Sweep(Graph& graph, const RuleSets& rule_sets = {}, const Provider* provider = nullptr);

  // Folds the DequantizeLinear nodes that were deferred so far, and defers no more.
  void FoldQuantizedWeights(Graph& graph);
  // Folds 16-bit arithmetic too, from the next sweep on.
  void FoldHalves() { settings_.defer_halves = false; }

 private:
  class Walk;

  const Registry& registry_;
  const Context& context_;
  Settings settings_;
  Folder folder_;
  bool has_deferred_ = false;
};

}  // namespace ortolan
