#include "passes/pipeline.h"

#include "passes/rules.h"
#include "passes/twins.h"

namespace ortolan {
namespace {

std::vector<Rule> Joined(std::initializer_list<Rules> lists) {
  std::vector<Rule> rules;
  for (const Rules list : lists) rules.insert(rules.end(), list.begin(), list.end());
  return rules;
}

}  // namespace

void Simplify(Graph& graph, Sweeper& sweeper) {
  sweeper.Sweep(graph, CanonicalRules());
  MergeTwins(graph);
  // Only now have values lost the readers that wanted nothing but their shapes.
  sweeper.Sweep(graph, Joined({CanonicalRules(), ConvolutionRules()}));
}

void Fuse(Graph& graph, Sweeper& sweeper) {
  sweeper.Sweep(graph, Joined({ActivationRules(), NormRules(), AttentionRules(), DecoderRules()}));
  // Apart, since these would take nodes out of the middle of the larger patterns.
  sweeper.Sweep(graph, Joined({CanonicalRules(), LinearRules()}));
}

}  // namespace ortolan
