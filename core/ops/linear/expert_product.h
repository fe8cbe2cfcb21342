#pragma once

// The product of a mixture of experts: each row is multiplied by the matrix of the expert that it chose.
// Rows are sorted by expert, so each chosen matrix is read once, and no other is read at all.
//
//   choices  2 0 2 0 2        sorted rows  1 3 | 0 2 4
//   rows     0 1 2 3 4        groups       expert 0 has the first two, and expert 2 the other three
//
// Three operators have these inputs, and the CPU provider has a packed form of each:
//
//   ortolan:ExpertMatMul        The rows [..., depth] and the choices [...] broadcast together. The weights are
//                               [experts, depth, columns], or with transB [experts, columns, depth].
//   ortolan:LowBitExpertMatMul  The same, with weights as expert_codes.h describes them.
//   GroupedMatMul               The standard's form: rows [count, depth], each with several choices [count, k].

#include <cstdint>
#include <span>

#include "graph/call.h"
#include "graph/shapes.h"
#include "kernels/gemm/matrix_view.h"
#include "ortolan/function_ref.h"

namespace ortolan {

// What these operators do, apart from holding and multiplying the weights.
struct ExpertProduct {
  enum Input : uint8_t {
    kRows,
    kWeights,
    kChoices,
    kBias,    // [experts, columns]
    kNeeded,  // A number for each row of the result. Where that is zero, the row is not computed, and is all zeros.
    kScales,
    kZeros,
    kFactors,
  };
  // Sets each group's rows of `c` to the product of its rows of `a`. Both are dense, and float32 or float64.
  using Multiply = FunctionRef<void(std::span<const RowGroup> groups, const Tensor& a, Tensor& c)>;

  // The form of GroupedMatMul, which also refuses the negative choices that the others count from the end.
  bool standard = false;

  void Infer(Shapes& io, const Dim& experts, const Dim& depth, const Dim& columns) const;
  void Run(Call& call, int64_t experts, Multiply multiply) const;
};

}  // namespace ortolan
