#pragma once

// Exporters write one product as MatMul or as Einsum, with either operand first and the axes in any order. With a label
// for each axis, as Einsum has, one rule serves for all of those.

#include <optional>

#include "graph/patch.h"
#include "ops/linear/einsum_equation.h"

namespace ortolan {

struct AxisLabels {
  Labels inputs[2], output;
};

// For MatMul, Einsum of two operands, and the first two inputs of an operator that broadcasts. Gives nothing where a
// rank is unknown, or an operand has a label twice.
std::optional<AxisLabels> LabelsOf(const Node& node);

// The axis that has a label, or -1.
int64_t AxisOf(const Labels& labels, int64_t label);

// A view of `x` with the labels `to`. The axes that it gains or loses have size 1.
Wire Relabelled(Wire x, const Labels& from, const Labels& to);

// A node that sums over one axis, seen as rows times matrices of weights.
struct RowProduct {
  // `side` is the input that holds the weights. One of their axes is `column`, and one the axis that is summed over.
  static std::optional<RowProduct> Of(const Node& node, const AxisLabels& labels, size_t side, int64_t column);

  // The same product as an ortolan:ExpertMatMul. `stack` has the experts first, and then either the depth or, if it is
  // `transposed`, the columns. `choices` has the labels `rows`.
  Wire AsExpertMatMul(Wire x, Wire stack, bool transposed, Wire choices, Wire needed) const;

  Labels x, output;
  Labels rows;  // The output's, without the column.
  int64_t depth, column;
};

}  // namespace ortolan
