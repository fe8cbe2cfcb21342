#include "passes/canonical/common_subexpressions.h"
#include "passes/rules.h"

namespace ortolan {

void Simplify(Graph& graph, Sweeper& sweeper) {
  sweeper.Sweep(graph, {CanonicalRules});
  EliminateCommonSubexpressions(graph);
  VerifyAfter("eliminate common subexpressions", graph);
  // The rules for convolutions need values with one reader, so they wait until Shape nodes have been folded away.
  sweeper.Sweep(graph, kSimplifications);
}

}  // namespace ortolan
