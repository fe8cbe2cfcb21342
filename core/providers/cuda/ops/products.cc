// Matrix products, by cuBLAS.

#include <algorithm>
#include <climits>

#include "ops/linear/contraction.h"
#include "ops/shape/layout.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/kernels/split.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/multiply.h"
#include "providers/cuda/ops/reduce.h"

namespace ortolan::cuda {
namespace {

// cuBLAS reads columns, so it sees a matrix of rows as its transpose, and is asked for c' = b' a'.
struct Layout {
  blas::Operation operation;
  int leading;
};

std::optional<Layout> LayoutOf(const Tensor& stack) {
  const auto lines = [&](int64_t across, int64_t along, blas::Operation operation) -> std::optional<Layout> {
    const int64_t length = stack.dim(along), leading = stack.dim(across) == 1 ? length : stack.stride(across);
    if ((length != 1 && stack.stride(along) != 1) || leading < length || leading > INT_MAX) return std::nullopt;
    return Layout{operation, static_cast<int>(leading)};
  };
  const std::optional<Layout> rows = lines(-2, -1, blas::kAsItIs);
  return rows ? rows : lines(-1, -2, blas::kTransposed);
}

// Copies it if cuBLAS cannot read it, and repeats it for each matrix of `c`.
Tensor Operand(Stream& stream, const Tensor& stack, const Tensor& c) {
  const bool readable = LayoutOf(stack) && std::ranges::all_of(stack.strides(), [](int64_t step) { return step >= 0; });
  Shape shape(c.shape().begin(), c.shape().end() - 2);
  shape.append(stack.shape().end() - 2, stack.shape().end());
  return (readable ? stack : Dense(stream, stack)).BroadcastTo(shape);
}

cudaDataType TypeOf(const Tensor& tensor) {
  return tensor.type() == DataType::kFloat16    ? CUDA_R_16F
         : tensor.type() == DataType::kBfloat16 ? CUDA_R_16BF
                                                : CUDA_R_32F;
}

// Each is [count, rows, columns].
void MultiplyLists(const Step& step, const Tensor& a, const Tensor& b, Tensor c) {
  const Layout left = *LayoutOf(a), right = *LayoutOf(b), result = *LayoutOf(c);
  const auto size = [](const Tensor& tensor, int64_t axis) { return static_cast<int>(tensor.dim(axis)); };
  const bool rounds = step.settings().tensor_float32 && a.type() == DataType::kFloat32;
  const float one = 1, zero = 0;
  const Blas& library = step.stream().gpu().blas();
  library.Check(library.multiply(step.stream().blas(), right.operation, left.operation, size(c, 2), size(c, 1),
                                 size(a, 2), &one, b.raw(), TypeOf(b), right.leading, b.stride(0), a.raw(), TypeOf(a),
                                 left.leading, a.stride(0), &zero, c.raw(), TypeOf(c), result.leading, c.stride(0),
                                 size(c, 0), rounds ? blas::kTensorFloat32 : blas::kFloat32, blas::kDefaultAlgorithm),
                "multiply matrices");
}

// One call steps through one axis. Where the leading axes cannot be viewed as one, the shortest is taken apart.
void MultiplyStacks(const Step& step, const Tensor& a, const Tensor& b, const Tensor& c) {
  const int64_t leading = c.rank() - 2, count = c.SizeOfAxes(0, leading);
  const auto as_list = [&](const Tensor& stack) { return stack.ViewAs({count, stack.dim(-2), stack.dim(-1)}); };
  if (const Tensor left = as_list(a), right = as_list(b), result = as_list(c); left && right && result) {
    return MultiplyLists(step, left, right, result);
  }
  const int64_t axis = std::min_element(c.shape().begin(), c.shape().begin() + leading) - c.shape().begin();
  for (int64_t index = 0; index < c.dim(axis); ++index) {
    MultiplyStacks(step, Selected(a, axis, index), Selected(b, axis, index), Selected(c, axis, index));
  }
}

struct MatMul : DeviceCode {
  void Run(Step& step) const override {
    // A vector is a row on the left and a column on the right, and that axis is missing from the result.
    Tensor a = step.In(0), b = step.In(1), y = step.Out(0);
    if (b.rank() == 1) {
      b = WithNewAxis(b, 1);
      y = WithNewAxis(y, y.rank());
    }
    if (a.rank() == 1) {
      a = WithNewAxis(a, 0);
      y = WithNewAxis(y, y.rank() - 1);
    }
    Multiply(step, a, b, y);
    if (step.Has(2)) MapInto(step.stream(), {{ScalarOp::kAdd}}, {y, step.In(2)}, y);
  }
};

// See kernels/split.h.
struct NarrowLinear : DeviceCode {
  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor x = Dense(stream, step.In(0)), &weights = step.In(1);
    const Tensor bias = step.Has(2) ? Dense(stream, step.In(2)) : Tensor();
    const int64_t rows = x.SizeOfAxes(0, x.rank() - 1), depth = weights.dim(0), columns = weights.dim(1);
    Tensor parts = step.Temporary(weights.type(), {2 * rows, depth}), scales = step.Temporary(x.type(), {rows});
    const Tensor products = step.Temporary(x.type(), {2 * rows, columns});
    stream.Start(SplitProblem{parts.type(), x.data<float>(), parts.raw(), scales.data<float>(), rows, depth});
    Multiply(step, parts, weights, products);
    stream.Start(JoinProblem{products.data<float>(), scales.data<float>(), bias ? bias.data<float>() : nullptr,
                             step.Out(0).data<float>(), rows, columns});
  }
};

class DeviceArithmetic final : public TensorArithmetic {
 public:
  explicit DeviceArithmetic(const Step& step) : step_(step), stream_(step.stream()) {}

  Tensor Sum(const Tensor& x, const Shape& axes) const override {
    return Converted(stream_, Reduced(stream_, x, axes, Statistic::kSum), x.type());
  }
  Tensor Reshape(const Tensor& x, const Shape& shape) const override { return Reshaped(stream_, x, shape); }

  Tensor MatrixProduct(const Tensor& a, const Tensor& b, const Shape& shape) const override {
    Tensor product = step_.Temporary(a.type(), shape);
    Multiply(step_, a, b, product);
    return product;
  }

  Tensor ElementProduct(const Tensor& a, const Tensor& b, const Shape& /*shape*/) const override {
    return Map(stream_, ScalarOp::kMultiply, {a, b});
  }

 private:
  const Step& step_;
  Stream& stream_;
};

struct Einsum : DeviceCode {
  EinsumEquation equation;

  explicit Einsum(const Node& node) : equation(node.attributes.String("equation")) {}

  void Run(Step& step) const override {
    std::vector<Tensor> operands;
    for (size_t input = 0; input < step.InputCount(); ++input) {
      if (operands.emplace_back(step.In(input)).size() == 0) return Fill(step.stream(), 0, step.Out(0));
    }
    step.Set(0, Contract(DeviceArithmetic(step), equation, operands));
  }
};

}  // namespace

void Multiply(const Step& step, const Tensor& a, const Tensor& b, Tensor c) {
  if (c.size() == 0) return;
  if (a.dim(-1) == 0) return Fill(step.stream(), 0, c);
  if (b.rank() == 2 && a.rank() > 2) {
    const int64_t rows = c.size() / c.dim(-1);
    const Tensor left = a.ViewAs({rows, a.dim(-1)}), result = c.ViewAs({rows, c.dim(-1)});
    if (left && result) return Multiply(step, left, b, result);
  }
  if (std::max({c.SizeOfAxes(0, c.rank() - 2), c.dim(-2), c.dim(-1), a.dim(-1)}) > INT_MAX) {
    Fail(ErrorCode::kNotImplemented, "{} and {} are too large for cuBLAS, which counts to {}", a, b, INT_MAX);
  }
  MultiplyStacks(step, Operand(step.stream(), a, c), Operand(step.stream(), b, c), c);
}

DeviceOperators ProductOperators() {
  static constexpr DeviceOperator kOperators[] = {
      Implement<MatMul>("MatMul", kHeavy),
      Implement<MatMul>("ortolan:Linear", kHeavy),
      Implement<NarrowLinear>(kNarrowLinear, kHeavy),
      Implement<Einsum>("Einsum", kHeavy),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
