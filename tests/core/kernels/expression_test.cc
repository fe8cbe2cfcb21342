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
      Kernels<ScalarKernels>(isa).apply(function, a.data(), b.data(), c.data(), y.data(), kCount);
      CHECK(Difference(y, expected, {3e-7, 1e-6}) == "");
    });
  }
}

TEST_CASE("an expression reuses the buffers of dead values, and keeps its results") {
  // The sum is a result too, so the steps after its last reader must not overwrite it.
  constexpr size_t kSum = 2, kLast = 5, kResults[] = {kSum, kLast};
  const Expression expression(2,
                              {{{ScalarOp::kAdd}, {0, 1}},
                               {{ScalarOp::kAbs}, {0}},
                               {{ScalarOp::kMultiply}, {2, 3}},
                               {{ScalarOp::kAffine, 2, 1}, {4}}},
                              kResults);
  REQUIRE(expression.buffers() == 2);
  std::vector<float> buffers[2] = {{-1, 2, -3}, {4, 5, 6}};
  std::vector<float*> tiles(expression.values());
  for (size_t value = 0; value < tiles.size(); ++value) tiles[value] = buffers[expression.BufferOf(value)].data();
  expression.Evaluate(tiles.data(), 3);
  CHECK((buffers[expression.BufferOf(kSum)] == std::vector<float>{3, 7, 3}));
  CHECK((buffers[expression.BufferOf(kLast)] == std::vector<float>{7, 29, 19}));
}

}  // namespace
}  // namespace ortolan::testing
