#pragma once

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
  std::string_view op;  // Of the roots that it is shown, or empty for all.
  bool (*rewrite)(Patch& patch, const Context& context);
  std::string_view fusion;  // What the profiler calls it. One that only changes a form has no name.
};

using Rules = std::span<const Rule>;

// Every pass over a graph is a sweep from its first node to its last, in linear time. Each node is lowered, bound and
// inferred, then shown to the rules. The nodes of a patch are swept next, so one rule can build on another's work.
class Sweeper {
 public:
  struct Settings {
    bool fold = true;
    // Whether shape arithmetic becomes Ortolan's own operator, which no other runtime could read.
    bool fuse_sizes = true;
    // Whether quantised weights wait for FoldQuantizedWeights, so that providers can take them as they are.
    bool spare_quantized = false;
    // Whether arithmetic on 16-bit constants waits for WidenHalves.
    bool spare_halves = false;
    FusionLog* log = nullptr;
  };

  Sweeper(const Registry& registry, const Context& context, Settings settings, int64_t weight_bytes)
      : registry_(registry), context_(context), settings_(settings), folder_(context, weight_bytes) {}

  const Context& context() const { return context_; }
  // Null unless somebody is listening.
  FusionLog* log() const { return settings_.log; }

  // With a provider, the rules see only the nodes that it has claimed.
  void Sweep(Graph& graph, Rules rules, const Provider* provider = nullptr);

  // Folds what has been spared so far, and spares no more.
  void FoldQuantizedWeights(Graph& graph);
  // Spares 16-bit arithmetic no longer, from the next sweep on.
  void FoldHalves() { settings_.spare_halves = false; }

 private:
  class Pass;

  const Registry& registry_;
  const Context& context_;
  Settings settings_;
  Folder folder_;
  bool has_spared_ = false;
};

}  // namespace ortolan
