#pragma once

// The one list of operations on single numbers. Operators, epilogues, fused loops, recurrent gates and the CUDA
// provider all name their arithmetic with it.

#include <array>
#include <cstdint>
#include <limits>

namespace ortolan {

// The operands are a, b and c, and alpha and beta are the constants of a ScalarFunction. An entry without a comment
// means what the ONNX operator of that name does. Code finds each group by its first entry, so add to a group's end.
enum class ScalarOp : uint8_t {
  // Activations: the unary operations that an epilogue can hold. Every build that multiplies matrices links them.
  kIdentity,
  kClip,         // min(max(a, alpha), beta)
  kLeakyRelu,    // a < 0 ? alpha a : a
  kHardSigmoid,  // clip(alpha a + beta, 0, 1)
  kHardSwish,
  kSigmoid,
  kSwish,  // a sigmoid(alpha a)
  kTanh,
  kGelu,
  kGeluTanh,  // Gelu with approximate="tanh"
  kErf,
  kExp,
  kLog,
  kSqrt,
  kSoftplus,
  kSin,
  kCos,

  // The other unary operations.
  kAbs,
  kNeg,
  kSign,
  kReciprocal,
  kFloor,
  kCeil,
  kRound,
  kExpm1,
  kLog1p,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSelu,  // beta (a > 0 ? a : alpha expm1(a)), which is Elu if beta is 1
  kCelu,  // a > 0 ? a : alpha expm1(a / alpha)
  kMish,
  kSoftsign,
  kThresholdedRelu,  // a > alpha ? a : 0
  kShrink,           // a < -alpha ? a + beta : a > alpha ? a - beta : 0
  kAffine,           // alpha a + beta
  kScaledTanh,       // alpha tanh(beta a)
  kNot,              // a == 0

  // Arithmetic: the binary operations that every build links.
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMax,  // NaN if either operand is
  kMin,  // Likewise.

  // The other binary operations.
  kPRelu,  // a < 0 ? a b : a
  kPower,
  kTruncatedRemainder,  // Has the sign of a.
  kFlooredRemainder,    // Has the sign of b.

  // Comparisons. Among floats, a boolean is 0 or 1.
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,

  kSelect,  // c ? a : b
};

constexpr bool IsActivation(ScalarOp op) { return op < ScalarOp::kAbs; }
constexpr bool GivesBoolean(ScalarOp op) {
  return op == ScalarOp::kNot || (op >= ScalarOp::kEqual && op < ScalarOp::kSelect);
}
constexpr int OperandCount(ScalarOp op) { return op < ScalarOp::kAdd ? 1 : op < ScalarOp::kSelect ? 2 : 3; }

// An operation with its constants.
struct ScalarFunction {
  ScalarOp op = ScalarOp::kIdentity;
  float alpha = 0;
  float beta = 0;
};

inline constexpr ScalarFunction kRelu = {ScalarOp::kClip, 0, std::numeric_limits<float>::infinity()};

// A function applied to numbered values: the inputs of a node, or the values of an Expression. Only the first
// OperandCount(function.op) operands are read.
struct ScalarStep {
  ScalarFunction function;
  std::array<uint32_t, 3> operands = {0, 1, 2};
};

// y = function(x) for a unary function, on the calling thread. `y` may be `x`.
void ApplyUnary(const ScalarFunction& function, const float* x, float* y, int64_t count);
void ApplyUnary(const ScalarFunction& function, const double* x, double* y, int64_t count);

}  // namespace ortolan
