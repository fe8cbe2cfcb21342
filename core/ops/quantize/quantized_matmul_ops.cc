#include "ops/linear/matmul.h"
#include "ops/math/combine.h"
#include "ops/math/elementwise.h"
#include "ops/quantize/integer_product.h"
#include "ops/quantize/quantize.h"

namespace ortolan {
namespace {

// A scale or zero point of the left operand may vary by row, and one of the right operand by column.
enum Side : uint8_t { kLeft, kRight };

bool IsByte(DataType type) { return type == DataType::kInt8 || type == DataType::kUint8; }

void CheckParameter(Shapes& io, size_t matrix, size_t input, Side side) {
  if (!io.Has(input)) return;
  Dims given = io.Shape(input), wanted = io.Shape(matrix);
  if (MayEqual(Product(given), 1)) return;
  if (side == kLeft && given.size() == 1) given.push_back(1);
  wanted[wanted.size() - (side == kLeft || wanted.size() == 1 ? 1 : 2)] = 1;
  Require(MayBroadcastTo(given, wanted),
          "a scale or zero point of {} must be a single value or one for each {}, got {}", io.In(matrix),
          side == kLeft ? "row" : "column", io.In(input));
}

void CheckZeroPoint(Shapes& io, size_t matrix, size_t input, Side side) {
  if (io.Has(input))
    Require(io.Type(input) == io.Type(matrix), "the zero point of {} is {}", io.In(matrix), io.Type(input));
  CheckParameter(io, matrix, input, side);
}

// A view that broadcasts to the matrix, and to the product.
Tensor Parameter(const Call& call, size_t input, Side side) {
  if (!call.Has(input)) return Tensor::Scalar<uint8_t>(0);
  const Tensor& given = call.In(input);
  if (given.size() == 1) return given.ViewAs({});
  return side == kLeft && given.rank() == 1 ? given.ViewAs({given.size(), 1}) : given;
}

// The operands and the shape of their product, with vectors as matrices.
struct Matrices {
  Tensor a, b;
  Shape product;

  Matrices(const Tensor& left, const Tensor& right)
      : a(left.rank() == 1 ? left.ViewAs({1, left.size()}) : left),
        b(right.rank() == 1 ? right.ViewAs({right.size(), 1}) : right),
        product(*ToShape(MatMulShape(ToDims(a.shape()), ToDims(b.shape())))) {}
};

struct MatMulInteger {
  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kInt32;
    io.Out(0).shape = MatMulShape(io.Shape(0), io.Shape(1));
    Require(IsByte(io.Type(0)) && IsByte(io.Type(1)), "needs int8 or uint8, got {} and {}", io.In(0), io.In(1));
    CheckZeroPoint(io, 0, 2, kLeft);
    CheckZeroPoint(io, 1, 3, kRight);
  }

  void Run(Call& call) const {
    const auto [a, b, shape] = Matrices(call.In(0), call.In(1));
    MultiplyIntegers(call.context(), a, Parameter(call, 2, kLeft), b, Parameter(call, 3, kRight),
                     call.Out(0).ViewAs(shape));
  }
};

Tensor CombinedAsFloats(const Context& context, ScalarOp operation, const Tensor& a, const Tensor& b) {
  Tensor y(DataType::kFloat32, *ToShape(Broadcast(ToDims(a.shape()), ToDims(b.shape()))), context.memory());
  CombineInto(context, operation, a, b, y);
  return y;
}

struct QLinearMatMul {
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kYScale, kYZero };

  void Infer(Shapes& io) const {
    io.Out(0).type = QuantizedType(io.Type(kYZero));
    io.Out(0).shape = MatMulShape(io.Shape(kA), io.Shape(kB));
    for (const Input input : {kA, kB}) QuantizedType(io.Type(input));
    for (const Input input : {kAScale, kBScale, kYScale}) Floats(io.Type(input));
    CheckParameter(io, kA, kAScale, kLeft);
    CheckZeroPoint(io, kA, kAZero, kLeft);
    CheckParameter(io, kB, kBScale, kRight);
    CheckZeroPoint(io, kB, kBZero, kRight);
    for (const Input input : {kYScale, kYZero}) {
      Require(MayEqual(Product(io.Shape(input)), 1), "the output's scale and zero point must be single values, got {}",
              io.In(input));
    }
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const auto [a, b, shape] = Matrices(call.In(kA), call.In(kB));
    const Tensor a_zero = Parameter(call, kAZero, kLeft), b_zero = Parameter(call, kBZero, kRight);
    const bool exact = IsByte(a.type()) && IsByte(b.type());
    const Tensor sums = call.Temporary(exact ? DataType::kInt32 : DataType::kFloat32, shape);
    if (exact) {
      MultiplyIntegers(context, a, a_zero, b, b_zero, sums);
    } else {
      MultiplyMatrices(context, CombinedAsFloats(context, ScalarOp::kSubtract, a, a_zero),
                       CombinedAsFloats(context, ScalarOp::kSubtract, b, b_zero), sums);
    }
    const Tensor scales = CombinedAsFloats(context, ScalarOp::kMultiply, Parameter(call, kAScale, kLeft),
                                           Parameter(call, kBScale, kRight));
    const Tensor factors = CombinedAsFloats(context, ScalarOp::kDivide, scales, Parameter(call, kYScale, kRight));
    Tensor levels = sums.Reinterpreted(DataType::kFloat32), y = call.Out(0).ViewAs(shape);
    CombineInto(context, ScalarOp::kMultiply, sums, factors, levels);
    Quantize(context, levels, Tensor::Scalar(1.0F), call.In(kYZero), y);
  }
};

}  // namespace

Operators QuantizedMatmulOps() {
  static constexpr Operator kOperators[] = {
      Define<MatMulInteger>("MatMulInteger", {.inputs = {2, 4}, .strided = 0b11}),
      Define<QLinearMatMul>("QLinearMatMul", {.inputs = 8, .strided = 0b1001}),
  };
  return kOperators;
}

}  // namespace ortolan
