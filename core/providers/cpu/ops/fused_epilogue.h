#pragma once

#include "graph/call.h"
#include "graph/operator.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "kernels/gemm/gemm.h"
#include "passes/engine/sweep.h"

namespace ortolan {

// The constant part of an Epilogue, which a fused node owns. The node's input 1 changes with each run. It is the
// operand of the chain if that reads one, and otherwise the residual.
struct FusedEpilogue {
  Tensor bias;  // In float32, or no tensor.
  ScalarFunction activation;
  std::shared_ptr<const EpilogueChain> chain;

  bool has_operand() const { return chain != nullptr && chain->reads_operand(); }
  // Takes the elements of input 1, or null.
  Epilogue With(const float* input) const;
};

// Sets a node's output, and guards that its residual, if it has one, needs no broadcasting.
void InferWithResidual(Shapes& io, DataType type, Dims shape);

// The output, dense once its axes are put in `order`, and the residual laid out likewise or no tensor.
// They are the same memory where the residual is not needed later.
struct Destination {
  Tensor output, residual;

  const float* residual_data() const { return residual ? residual.data<float>() : nullptr; }
};
Destination MakeDestination(Call& call, std::span<const int64_t> order, const FusedEpilogue& epilogue);

// Whether a constant is one that the float32 kernels can take.
bool IsFloatConstant(Wire value);

// An operation of the CPU provider that ends in a FusedEpilogue.
class OperationWithEpilogue : public Operation {
 public:
  virtual const FusedEpilogue& epilogue() const = 0;
  virtual std::shared_ptr<const Operation> WithEpilogue(FusedEpilogue epilogue) const = 0;
  // How many axes of the result follow that of the columns.
  virtual int64_t spatial_axes() const = 0;
};

// The inputs of a node, for the one that takes its place. There is always room for a residual.
Wires InputsOf(Patch& patch, const Node& node);

// Move an activation, or the Add of a residual, into the epilogue of the node before.
Rules EpilogueRules();

}  // namespace ortolan
