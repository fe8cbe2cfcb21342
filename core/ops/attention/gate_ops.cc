// The middle of a gated MLP: activation(gate) * value.

#include "kernels/elementwise/vector_math.h"
#include "ops/common/family.h"
#include "ops/linear/matmul.h"
#include "ops/nn/images.h"

namespace ortolan {
namespace {

struct Gate {
  ScalarFunction activation;

  explicit Gate(const Attributes& attributes) {
    const int64_t op = attributes.Int("activation");
    Require(op > 0 && op <= static_cast<int64_t>(ScalarOp::kGeluTanh), "the activation {} is unknown", op);
    activation = {static_cast<ScalarOp>(op), attributes.Float("alpha"), attributes.Float("beta")};
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Require(CommonFloatType(io) != DataType::kFloat64 && io.Rank(0) > 0, "cannot take {}", io.In(0));
    RequireShape(io, 1, "the value", io.Shape(0));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const auto rows_of = [&](const Tensor& x) { return AsRows(context, x.stride(-1) == 1 ? x : Dense(context, x)); };
    const Tensor gates = rows_of(call.In(0)), values = rows_of(call.In(1));
    const int64_t columns = gates.dim(1);
    auto* const results = call.Out(0).data<float>();
    const VectorMath& math = Kernels<VectorMath>();
    context.ParallelFor(gates.dim(0), 20 + static_cast<double>(columns), [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        float* y = results + row * columns;
        math.activate(activation, gates.data<float>() + row * gates.stride(0), y, columns);
        math.combine(ScalarOp::kMultiply, y, 1, values.data<float>() + row * values.stride(0), 1, y, columns);
      }
    });
  }
};

}  // namespace

Operators GateOps() {
  static constexpr Operator kOperators[] = {
      Define<Gate>("ortolan:Gate", {.inputs = 2, .strided = Traits::kAllInputs, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
