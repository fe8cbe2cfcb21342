#pragma once

#include "graph/call.h"
#include "graph/operator.h"
#include "graph/patch.h"
#include "graph/shapes.h"
#include "kernels/gemm/gemm.h"
#include "passes/engine/sweep.h"

namespace ortolan {

// The constant part of an Epilogue, which a fused node owns. Its residual is the node's input 1, and changes with each
// run.
struct FusedEpilogue {
  Tensor bias;  // In float32, or no tensor.
  ScalarFunction activation;

  Epilogue With(const float* residual) const {
    return {.bias = bias ? bias.data<float>() : nullptr, .residual = residual, .activation = activation};
  }
};

// Sets a node's output, and guards that its residual, if it has one, needs no broadcasting.
void InferWithResidual(Shapes& io, DataType type, Dims shape);

// The output, dense once its axes are put in `order`, and the residual laid out likewise or no tensor.
// They are the same memory where the residual is not needed later.
struct Destination {
  Tensor output, residual;

  const float* residual_data() const { return residual ? residual.data<float>() : nullptr; }
};
Destination MakeDestination(Call& call, std::span<const int64_t> order);

// Whether a constant is one that the float32 kernels can take.
bool IsFloatConstant(Wire value);

// An operation of the CPU provider that ends in a FusedEpilogue.
class OperationWithEpilogue : public Operation {
 public:
  virtual const FusedEpilogue& epilogue() const = 0;
  virtual std::shared_ptr<const Operation> WithActivation(const ScalarFunction& activation) const = 0;
};

// The inputs of a node, for the one that takes its place. There is always room for a residual.
Wires InputsOf(Patch& patch, const Node& node);

// Move an activation, or the Add of a residual, into the epilogue of the node before.
Rules EpilogueRules();

}  // namespace ortolan
