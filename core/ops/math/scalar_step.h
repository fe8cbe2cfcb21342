#pragma once

#include <optional>

#include "graph/graph.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// What a bound node computes for each element, if that is one scalar operation. The operands number the node's inputs.
// Each operator answers for itself, in its method AsScalar. The caller checks the element types.
inline std::optional<ScalarStep> ScalarStepOf(const Node& node) {
  std::optional<ScalarStep> step;
  if (node.operation != nullptr) node.operation->AsScalar(node, step);
  return step;
}

// The activation that a bound node applies to its first input, if it does nothing else.
inline std::optional<ScalarFunction> ActivationOf(const Node& node) {
  const std::optional<ScalarStep> step = ScalarStepOf(node);
  if (!step || !IsActivation(step->function.op) || step->function.op == ScalarOp::kIdentity) return std::nullopt;
  return step->function;
}

}  // namespace ortolan
