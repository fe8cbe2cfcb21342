#include <algorithm>
#include <vector>

#include "ops/linear/contraction.h"
#include "ops/linear/matmul.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"
#include "ops/reduce/fold.h"

namespace ortolan {
namespace {

class HostArithmetic final : public TensorArithmetic {
 public:
  explicit HostArithmetic(const Context& context) : context_(context) {}

  Tensor Sum(const Tensor& x, const Shape& axes) const override { return Folded(context_, x, axes, Fold::kSum); }
  Tensor Reshape(const Tensor& x, const Shape& shape) const override { return Reshaped(context_, x, shape); }

  Tensor MatrixProduct(const Tensor& a, const Tensor& b, const Shape& shape) const override {
    context_.CheckStop();
    Tensor product(a.type(), shape, context_.memory());
    MultiplyMatrices(context_, a, b, product);
    return product;
  }

  Tensor ElementProduct(const Tensor& a, const Tensor& b, const Shape& shape) const override {
    context_.CheckStop();
    Tensor product(a.type(), shape, context_.memory());
    CombineInto(context_, ScalarOp::kMultiply, a, b, product);
    return product;
  }

 private:
  const Context& context_;
};

struct Einsum {
  EinsumEquation equation;

  explicit Einsum(const Attributes& attributes) : equation(attributes.String("equation")) {}

  void Infer(Shapes& io) const {
    Require(equation.operands() == io.InputCount(), "the equation has {} operands, but the node has {} inputs",
            equation.operands(), io.InputCount());
    io.Out(0).type = Numbers(io.CommonType());
    std::vector<Labels> inputs;
    std::vector<Dim> sizes(kLabelCount, 1);
    for (size_t input = 0; input < io.InputCount(); ++input) {
      const Dims& shape = io.Shape(input);
      const Labels& labels = inputs.emplace_back(equation.Input(input, io.Rank(input)));
      for (size_t axis = 0; axis < labels.size(); ++axis) {
        const Dim& first = shape[std::ranges::find(labels, labels[axis]) - labels.begin()];
        Require(MayEqual(first, shape[axis]), "cannot take a diagonal of operand {}: it has the shape {}", input,
                shape);
        Dim& size = sizes[labels[axis]];
        Require(MayBroadcast(size, shape[axis]), "axis {} of operand {} has size {}, where an earlier operand has {}",
                axis, input, shape[axis], size);
        size = Broadcast(size, shape[axis]);
      }
    }
    Dims& shape = io.Out(0).shape.emplace();
    for (const int64_t label : equation.Output(inputs)) shape.push_back(sizes[label]);
  }

  void Run(Call& call) const {
    std::vector<Tensor> operands;
    for (size_t input = 0; input < call.InputCount(); ++input) {
      if (operands.emplace_back(call.In(input)).size() == 0) return Zero(call.context(), call.Out(0));
    }
    call.Set(0, Contract(HostArithmetic(call.context()), equation, operands));
  }
};

}  // namespace

Operators EinsumOps() {
  static constexpr Operator kOperators[] = {
      Define<Einsum>("Einsum", {.inputs = {1, Arity::kAny}, .strided = Traits::kAllInputs, .widen = Widen::kNumbers}),
  };
  return kOperators;
}

}  // namespace ortolan
