#include "kernels/elementwise/scalar_op.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/elementwise/scalar_kernels.h"

namespace ortolan {

void ApplyUnary(const ScalarFunction& function, const float* x, float* y, int64_t count) {
  if (count > 0) Kernels<ScalarKernels>().apply(function, {x}, {}, {}, {y}, 1, count);
}

void ApplyUnary(const ScalarFunction& function, const double* x, double* y, int64_t count) {
  const double alpha = function.alpha, beta = function.beta;
  const auto map = [=](auto formula) { std::transform(x, x + count, y, formula); };
  const auto sigmoid = [](double a) { return 1 / (1 + std::exp(-a)); };
  const auto softplus = [](double a) { return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a))); };
  constexpr double kRootOfEightOverPi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (function.op) {
    using enum ScalarOp;
    case kClip: return map([=](double a) { return std::min(std::max(a, alpha), beta); });
    case kLeakyRelu: return map([=](double a) { return a < 0 ? alpha * a : a; });
    case kHardSigmoid: return map([=](double a) { return std::clamp(alpha * a + beta, 0.0, 1.0); });
    case kHardSwish: return map([](double a) { return a * std::clamp(1.0 / 6 * a + 0.5, 0.0, 1.0); });
    case kSigmoid: return map(sigmoid);
    case kSwish: return map([=](double a) { return a * sigmoid(alpha * a); });
    case kTanh: return map([](double a) { return std::tanh(a); });
    case kGelu: return map([](double a) { return a * std::erfc(-a / std::numbers::sqrt2) / 2; });
    case kGeluTanh: return map([=](double a) { return a * sigmoid(kRootOfEightOverPi * (a + 0.044715 * a * a * a)); });
    case kErf: return map([](double a) { return std::erf(a); });
    case kExp: return map([](double a) { return std::exp(a); });
    case kLog: return map([](double a) { return std::log(a); });
    case kSqrt: return map([](double a) { return std::sqrt(a); });
    case kSoftplus: return map(softplus);
    case kSin: return map([](double a) { return std::sin(a); });
    case kCos: return map([](double a) { return std::cos(a); });
    case kAbs: return map([](double a) { return std::abs(a); });
    case kNeg: return map([](double a) { return -a; });
    case kSign: return map([](double a) { return a > 0 ? 1 : a < 0 ? -1 : a; });
    case kReciprocal: return map([](double a) { return 1 / a; });
    case kFloor: return map([](double a) { return std::floor(a); });
    case kCeil: return map([](double a) { return std::ceil(a); });
    case kRound: return map([](double a) { return std::nearbyint(a); });
    case kExpm1: return map([](double a) { return std::expm1(a); });
    case kLog1p: return map([](double a) { return std::log1p(a); });
    case kTan: return map([](double a) { return std::tan(a); });
    case kAsin: return map([](double a) { return std::asin(a); });
    case kAcos: return map([](double a) { return std::acos(a); });
    case kAtan: return map([](double a) { return std::atan(a); });
    case kSinh: return map([](double a) { return std::sinh(a); });
    case kCosh: return map([](double a) { return std::cosh(a); });
    case kAsinh: return map([](double a) { return std::asinh(a); });
    case kAcosh: return map([](double a) { return std::acosh(a); });
    case kAtanh: return map([](double a) { return std::atanh(a); });
    case kSelu: return map([=](double a) { return beta * (a > 0 ? a : alpha * std::expm1(a)); });
    case kCelu: return map([=](double a) { return a > 0 ? a : alpha * std::expm1(a / alpha); });
    case kMish: return map([=](double a) { return a * std::tanh(softplus(a)); });
    case kSoftsign: return map([](double a) { return a / (1 + std::abs(a)); });
    case kThresholdedRelu: return map([=](double a) { return a > alpha ? a : 0; });
    case kShrink: return map([=](double a) { return a < -alpha ? a + beta : a > alpha ? a - beta : 0; });
    case kAffine: return map([=](double a) { return alpha * a + beta; });
    case kScaledTanh: return map([=](double a) { return alpha * std::tanh(beta * a); });
    case kNot: return map([](double a) { return a == 0 ? 1 : 0; });
    default: return map([](double a) { return a; });
  }
}

}  // namespace ortolan
