#pragma once

// From elementwise nodes to an Expression.

#include <span>
#include <vector>

#include "graph/graph.h"
#include "kernels/elementwise/expression.h"
#include "ortolan/function_ref.h"

namespace ortolan {

using Term = ExpressionBuilder::Term;

// Whether the CPU runs the node as it stands, and its only result has a known rank.
bool IsPlainNodeOf(const Provider& cpu, const Node& node);

// Whether Spell takes the node: it computes each float32 or boolean from the same element of its broadcast inputs.
bool IsElementwise(const Node& node);

// Adds the steps of an elementwise node, and returns the last. `value` gives the term of an input, and `constant` that
// of a float32 tensor which is derived from the node's attributes or parameters.
Term Spell(const Node& node, ExpressionBuilder& builder, FunctionRef<Term(Edge*)> value,
           FunctionRef<Term(const Tensor&)> constant);

// What a set of elementwise nodes computes. The outputs are the values that other nodes read, in the nodes' order.
struct Formula {
  std::vector<Edge*> inputs, outputs;
  Expression expression;
};

// `nodes` are in an order that can run. Derived constants become new edges of the graph.
Formula FormulaOf(Graph& graph, std::span<Node* const> nodes);

}  // namespace ortolan
