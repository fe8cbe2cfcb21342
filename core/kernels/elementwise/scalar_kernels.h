#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// An operand of a loop over rows and columns. Element (row, column) is data[row * row_stride + column * step], so a
// row stride of 0 gives a value for each column, a step of 0 one for each row, and both a single value.
struct OperandBlock {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t step = 1;  // 0 or 1.
};

// Where the results of such a loop go.
struct ResultBlock {
  float* data = nullptr;
  int64_t row_stride = 0;
};

// The loop of any ScalarOp. It is a family of its own so that a minimal build which needs only VectorMath links only
// the activations and the arithmetic.
struct ScalarKernels {
  // Operands that the operation does not have are ignored. `y` may be the same memory as an operand of its layout.
  // There is at least one row and one column.
  void (*apply)(const ScalarFunction& function, const OperandBlock& a, const OperandBlock& b, const OperandBlock& c,
                ResultBlock y, int64_t rows, int64_t columns);
};

// VectorMath::activate takes the unary operations before this one: the activations, and those of a few instructions.
inline constexpr ScalarOp kFirstRareOp = ScalarOp::kExpm1;

}  // namespace ortolan
