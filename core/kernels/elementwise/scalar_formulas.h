#pragma once

// The formula of each ScalarOp on vectors of float32, with the functions that no other kernel needs.

#include "kernels/elementwise/scalar_op.h"
#include "kernels/simd/math.h"

namespace ortolan::ORTOLAN_ISA {

inline constexpr float kPi = 3.14159265F, kLn2 = 0.693147181F;

// From 2^23 on, every float is whole.
inline Vec Round(Vec x) { return Abs(x) < 0x1p23F ? TimesSignOf((Abs(x) + 0x1p23F) - 0x1p23F, x) : x; }

inline Vec Floor(Vec x) {
  const Vec nearest = Round(x);
  return nearest > x ? nearest - 1 : nearest;
}

[[gnu::always_inline]] inline Vec Expm1(Vec x) {
  const auto [excess, exponent] = SplitExp(Clamp(x, -20, 89));
  // By halves, since 2^128 overflows.
  const Vec half_power = TimesPowerOfTwo(Splat(0.5F), exponent);
  const Vec y = exponent == 0 ? excess : 2 * MultiplyAdd(excess, half_power, half_power - 0.5F);
  return x == 0 ? x : x > 88.73F ? Splat(kInfinity) : y;
}

// The quotient undoes the rounding of the sum.
inline Vec Log1p(Vec x) {
  const Vec sum = 1 + x;
  return ((sum == 1) | (x == kInfinity)) ? x : Log(sum) * (x / (sum - 1));
}

inline Vec Atan(Vec x) {
  // Turning by an eighth or a quarter of the circle leaves a tangent below tan(pi / 8), where the polynomial fits.
  const Vec size = Abs(x);
  const IntVec steep = size > 2.41421356F, turned = size > 0.41421356F;
  const Vec t = (steep ? Splat(-1) : turned ? size - 1 : size) / (steep ? size : turned ? size + 1 : Splat(1));
  const Vec rest = MultiplyAdd(
      t * t * t, Polynomial(t * t, -0.333333318F, 0.1999955F, -0.142642303F, 0.107462755F, -0.064593024F), t);
  return TimesSignOf((steep ? Splat(kPi / 2) : turned ? Splat(kPi / 4) : Vec{}) + rest, x);
}

// Up to one half, the arcsine of `size`. Beyond, its arccosine, through the half angle.
[[gnu::always_inline]] inline Vec SmallerArc(Vec size) {
  const IntVec large = size > 0.5F;
  const Vec square = large ? (1 - size) * 0.5F : size * size, sine = large ? Sqrt(square) : size;
  const Vec arc =
      MultiplyAdd(sine * square,
                  Polynomial(square, 0.166666728F, 0.0749880916F, 0.0450107024F, 0.0264942641F, 0.0382064746F), sine);
  return large ? 2 * arc : arc;
}

inline Vec Asin(Vec x) {
  const Vec arc = SmallerArc(Abs(x));
  return TimesSignOf(Abs(x) > 0.5F ? kPi / 2 - arc : arc, x);
}

inline Vec Acos(Vec x) {
  const Vec arc = SmallerArc(Abs(x));
  return x > 0.5F ? arc : x < -0.5F ? kPi - arc : kPi / 2 - TimesSignOf(arc, x);
}

// e^x / 2, which is finite a little further than e^x.
[[gnu::always_inline]] inline Vec HalfExp(Vec x) {
  const auto [excess, exponent] = SplitExp(Min(x, Splat(90)));
  return TimesPowerOfTwo(excess + 1, exponent - 1);
}

inline Vec Sinh(Vec x) {
  const Vec half = HalfExp(Abs(x)), square = x * x;
  const Vec series = Polynomial(square, 1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880);
  return square < 1 ? MultiplyAdd(x * square, series, x) : TimesSignOf(half - 0.25F / half, x);
}

inline Vec Cosh(Vec x) {
  const Vec half = HalfExp(Abs(x));
  return half + 0.25F / half;
}

// Beyond this, 1 vanishes beside a number, whose square may overflow.
inline constexpr float kHuge = 0x1p30F;

inline Vec Asinh(Vec x) {
  const Vec size = Abs(x), square = x * x;
  const Vec log = Log1p(size > kHuge ? size : size + square / (1 + Sqrt(1 + square)));
  return TimesSignOf(size > kHuge ? log + kLn2 : log, x);
}

inline Vec Acosh(Vec x) {
  const Vec log = Log1p(x > kHuge ? x : (x - 1) + Sqrt(x - 1) * Sqrt(x + 1));
  return x > kHuge ? log + kLn2 : log;
}

inline Vec Atanh(Vec x) { return TimesSignOf(0.5F * Log1p(2 * Abs(x) / (1 - Abs(x))), x); }

// x e / (1 + e) with e = exp(alpha x), which needs no case for each sign. From e^20 on, the quotient is 1.
[[gnu::always_inline]] inline Vec Swish(Vec x, float alpha) {
  const Vec scaled = Clamp(x * alpha, -104, 20);
  const IntVec vanishes = scaled == -104;  // Underflowing to zero would be slow.
  const Vec n = MultiplyAdd(scaled, Splat(kLog2E), Splat(kRounder)) - kRounder;
  const Vec r = MultiplyAdd(n, Splat(-kLn2Low), MultiplyAdd(n, Splat(-kLn2High), scaled));
  const Vec power = Polynomial(r, 1.0F, 1.0F, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
  const Vec e = TimesPowerOfTwo(vanishes ? Vec{} : power, n);
  return x * (e / (1 + e));
}

// tanh(ln(1 + e)) = n / (n + 2), where n = e (e + 2).
inline Vec Mish(Vec x) {
  const Vec e = Exp(Min(x, Splat(20))), n = e * (e + 2);
  return x * (n / (n + 2));
}

// For the functions that only the C library has.
inline Vec EachLane(Vec a, Vec b, float (*function)(float, float)) {
  for (int lane = 0; lane < kLanes; ++lane) a[lane] = function(a[lane], b[lane]);
  return a;
}

inline Vec Power(Vec a, Vec b) {
  return EachLane(a, b, [](float x, float y) { return __builtin_powf(x, y); });
}

inline Vec TruncatedRemainder(Vec a, Vec b) {
  return EachLane(a, b, [](float x, float y) { return __builtin_fmodf(x, y); });
}

inline Vec FlooredRemainder(Vec a, Vec b) {
  const Vec remainder = TruncatedRemainder(a, b);
  return remainder == 0 ? TimesSignOf(Vec{}, b) : (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

inline Vec OneWhere(IntVec condition) { return condition ? Splat(1) : Vec{}; }

// The operation is a constant, so each loop is compiled with one case of the switch.
template <ScalarOp kOp>
[[gnu::always_inline]] inline Vec Formula(Vec a, Vec b = Vec{}, Vec c = Vec{}, float alpha = 0, float beta = 0) {
  using enum ScalarOp;
  switch (kOp) {
    case kIdentity: return a;
    case kClip: return Clamp(a, alpha, beta);
    case kLeakyRelu: return a < 0 ? a * alpha : a;
    case kHardSigmoid: return Clamp(Polynomial(a, beta, alpha), 0, 1);
    case kHardSwish: return a * Clamp(Polynomial(a, 0.5F, 1.0F / 6), 0, 1);
    case kSigmoid: return Sigmoid(a);
    case kSwish: return Swish(a, alpha);
    case kTanh: return Tanh(a);
    case kGelu: return Gelu(a);
    case kGeluTanh: return GeluTanh(a);
    case kErf: return Erf(a);
    case kExp: return Exp(a);
    case kLog: return Log(a);
    case kSqrt: return Sqrt(a);
    case kSoftplus: return Softplus(a);
    case kSin: return Sinusoid<false>(a);
    case kCos: return Sinusoid<true>(a);
    case kAbs: return Abs(a);
    case kNeg: return -a;
    case kSign: return Abs(a) > 0 ? TimesSignOf(Splat(1), a) : Abs(a);
    case kReciprocal: return 1 / a;
    case kFloor: return Floor(a);
    case kCeil: return -Floor(-a);
    case kRound: return Round(a);
    case kExpm1: return Expm1(a);
    case kLog1p: return Log1p(a);
    case kTan: return Sinusoid<false>(a) / Sinusoid<true>(a);
    case kAsin: return Asin(a);
    case kAcos: return Acos(a);
    case kAtan: return Atan(a);
    case kSinh: return Sinh(a);
    case kCosh: return Cosh(a);
    case kAsinh: return Asinh(a);
    case kAcosh: return Acosh(a);
    case kAtanh: return Atanh(a);
    case kSelu: return beta * (a > 0 ? a : alpha * Expm1(a));
    case kCelu: return a > 0 ? a : alpha * Expm1(a / alpha);
    case kMish: return Mish(a);
    case kSoftsign: return a / (1 + Abs(a));
    case kThresholdedRelu: return a > alpha ? a : Vec{};
    case kShrink: return a < -alpha ? a + beta : a > alpha ? a - beta : Vec{};
    case kAffine: return Polynomial(a, beta, alpha);
    case kScaledTanh: return alpha * Tanh(beta * a);
    case kNot: return OneWhere(a == 0);
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kDivide: return a / b;
    case kMax: return b == b ? Max(a, b) : b;  // NOLINT(misc-redundant-expression)
    case kMin: return b == b ? Min(a, b) : b;  // NOLINT(misc-redundant-expression)
    case kPRelu: return a < 0 ? a * b : a;
    case kPower: return Power(a, b);
    case kTruncatedRemainder: return TruncatedRemainder(a, b);
    case kFlooredRemainder: return FlooredRemainder(a, b);
    case kEqual: return OneWhere(a == b);
    case kNotEqual: return OneWhere(a != b);
    case kLess: return OneWhere(a < b);
    case kLessOrEqual: return OneWhere(a <= b);
    case kSelect: return c != 0 ? a : b;
  }
}

}  // namespace ortolan::ORTOLAN_ISA
