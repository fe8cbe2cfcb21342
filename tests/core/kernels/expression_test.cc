#include "kernels/elementwise/expression.h"

#include <algorithm>
#include <cmath>

#include "kernels/elementwise/scalar_kernels.h"
#include "kernels/support.h"

namespace ortolan::testing {
namespace {

// The unary operations have float64 formulas of their own, which go through the C library.
double Reference(const ScalarFunction& function, double a, double b, double c) {
  switch (function.op) {
    case ScalarOp::kAdd: return a + b;
    case ScalarOp::kSubtract: return a - b;
    case ScalarOp::kMultiply: return a * b;
    case ScalarOp::kDivide: return a / b;
    case ScalarOp::kMax: return std::max(a, b);
    case ScalarOp::kMin: return std::min(a, b);
    case ScalarOp::kPRelu: return a < 0 ? a * b : a;
    case ScalarOp::kPower: return std::pow(a, b);
    case ScalarOp::kTruncatedRemainder: return a - b * std::trunc(a / b);
    case ScalarOp::kFlooredRemainder: return a - b * std::floor(a / b);
    case ScalarOp::kEqual: return a == b;
    case ScalarOp::kNotEqual: return a != b;
    case ScalarOp::kLess: return a < b;
    case ScalarOp::kLessOrEqual: return a <= b;
    case ScalarOp::kSelect: return c != 0 ? a : b;
    default: ApplyUnary(function, &a, &a, 1); return a;
  }
}

TEST_CASE("every scalar operation agrees with its float64 formula on every instruction set") {
  constexpr int64_t kCount = 301;
  Random random(1);
  // Eighths, so that operands are often equal, whole or zero.
  const auto operand = [&] {
    std::vector<float> x(kCount);
    for (float& value : x) value = static_cast<float>(random.Between(-20, 20)) / 8;
    return x;
  };
  const std::vector<float> a = operand(), b = operand(), c = operand();
  for (int op = 0; op <= static_cast<int>(ScalarOp::kSelect); ++op) {
    INFO("operation ", op);
    const ScalarFunction function = {static_cast<ScalarOp>(op), 0.25F, 1.5F};
    std::vector<double> expected(kCount + 1, 7);
    for (int64_t i = 0; i < kCount; ++i) expected[i] = Reference(function, a[i], b[i], c[i]);
    ForEachIsa([&](Isa isa) {
      std::vector<float> y(kCount + 1, 7);
      Kernels<ScalarKernels>(isa).apply(function, {a.data()}, {b.data()}, {c.data()}, {y.data()}, 1, kCount);
      CHECK(Difference(y, expected, {3e-7, 1e-6}) == "");
    });
  }
}

TEST_CASE("an operand may have a value for each row, for each column, or only one") {
  constexpr int64_t kRows = 3, kColumns = 21, kStride = 23;
  Random random(2);
  std::vector<float> x(3 * kRows * kStride);
  for (float& value : x) value = static_cast<float>(random.Between(-2, 2));
  for (const ScalarOp op : {ScalarOp::kAbs, ScalarOp::kSubtract, ScalarOp::kSelect}) {
    for (int forms = 0; forms < 64; ++forms) {
      INFO("operation ", static_cast<int>(op), ", forms ", forms);
      const auto operand = [&](int i) {
        return OperandBlock{&x[i * kRows * kStride], (forms >> 2 * i & 1) * kStride, forms >> (2 * i + 1) & 1};
      };
      std::vector<double> expected(kRows * kStride, 7);
      for (int64_t row = 0; row < kRows; ++row) {
        for (int64_t column = 0; column < kColumns; ++column) {
          const auto at = [&](int i) {
            return operand(i).data[row * operand(i).row_stride + column * operand(i).step];
          };
          expected[row * kStride + column] = Reference({op}, at(0), at(1), at(2));
        }
      }
      ForEachIsa([&](Isa isa) {
        std::vector<float> y(kRows * kStride, 7);
        Kernels<ScalarKernels>(isa).apply({op}, operand(0), operand(1), operand(2), {y.data(), kStride}, kRows,
                                          kColumns);
        CHECK(Difference(y, expected, {0, 0}) == "");
      });
    }
  }
}

TEST_CASE("an expression reuses the buffers of dead values, and keeps its results") {
  ExpressionBuilder builder;
  const auto x = builder.Input(), size = builder.Apply({ScalarOp::kAbs}, x);
  const auto sum = builder.Apply({ScalarOp::kAdd}, x, builder.Input());
  const auto product = builder.Apply({ScalarOp::kMultiply}, sum, size);
  const Expression expression = builder.Finish({sum, builder.Apply({ScalarOp::kAffine, 2, 1}, product)});
  REQUIRE(expression.buffers() == 1);
  CHECK(expression.MayOverwrite(0, 0));
  std::vector<float> first = {-1, 2, -3}, second = {4, 5, 6}, last(3), buffers(Expression::kBufferAlignment);
  std::vector<OperandBlock> values = {{first.data()}, {second.data()}};
  values.resize(expression.values());
  const ResultBlock results[] = {{first.data()}, {last.data()}};
  expression.Evaluate(Kernels<ScalarKernels>(), values.data(), results, buffers.data(), 1, 3);
  CHECK((first == std::vector<float>{3, 7, 3}));
  CHECK((last == std::vector<float>{7, 29, 19}));
}

}  // namespace
}  // namespace ortolan::testing
