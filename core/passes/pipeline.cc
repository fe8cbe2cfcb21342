#include "passes/pipeline.h"

#include "graph/built.h"
#include "passes/canonical/common_subexpressions.h"
#include "passes/rules.h"

namespace ortolan {
namespace {

void Append(std::vector<Rule>& rules, Rules more) { rules.insert(rules.end(), more.begin(), more.end()); }

}  // namespace

void Simplify(Graph& graph, Sweeper& sweeper) {
  std::vector<Rule> rules;
  Append(rules, CanonicalRules());
  sweeper.Sweep(graph, rules);
  EliminateCommonSubexpressions(graph);
  // Only now have values lost the readers that wanted nothing but their shapes.
  if constexpr (IsBuilt("Conv")) Append(rules, ConvolutionRules());
  sweeper.Sweep(graph, rules);
}

void Fuse(Graph& graph, Sweeper& sweeper) {
  std::vector<Rule> rules;
  if constexpr (IsBuilt("Erf", "Tanh", "Sigmoid", "HardSigmoid", "Clip")) Append(rules, ActivationRules());
  if constexpr (IsBuilt("Sqrt", "LayerNormalization", "RMSNormalization")) Append(rules, NormRules());
  if constexpr (IsBuilt("Softmax", "Attention")) Append(rules, AttentionRules());
  if constexpr (IsBuilt("Neg")) Append(rules, RotationRules());
  if constexpr (IsBuilt("Concat")) Append(rules, CacheRules());
  if constexpr (IsBuilt("Split", "Relu", "Sigmoid", "Swish", "Tanh", "Gelu")) Append(rules, GateRules());
  sweeper.Sweep(graph, rules);
  // Apart, since these would take nodes out of the middle of the larger patterns.
  rules.clear();
  Append(rules, CanonicalRules());
  if constexpr (IsBuilt("MatMul")) Append(rules, LinearRules());
  sweeper.Sweep(graph, rules);
}

}  // namespace ortolan
