#include "kernels/elementwise/element_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr float kPi = 3.14159265F, kLn2 = 0.693147181F;

// From 2^23 on, every float is whole.
Vec Round(Vec x) { return Abs(x) < 0x1p23F ? TimesSignOf((Abs(x) + 0x1p23F) - 0x1p23F, x) : x; }

Vec Floor(Vec x) {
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
Vec Log1p(Vec x) {
  const Vec sum = 1 + x;
  return ((sum == 1) | (x == kInfinity)) ? x : Log(sum) * (x / (sum - 1));
}

Vec Atan(Vec x) {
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

Vec Asin(Vec x) {
  const Vec arc = SmallerArc(Abs(x));
  return TimesSignOf(Abs(x) > 0.5F ? kPi / 2 - arc : arc, x);
}

Vec Acos(Vec x) {
  const Vec arc = SmallerArc(Abs(x));
  return x > 0.5F ? arc : x < -0.5F ? kPi - arc : kPi / 2 - TimesSignOf(arc, x);
}

// e^x / 2, which is finite a little further than e^x.
[[gnu::always_inline]] inline Vec HalfExp(Vec x) {
  const auto [excess, exponent] = SplitExp(Min(x, Splat(90)));
  return TimesPowerOfTwo(excess + 1, exponent - 1);
}

Vec Sinh(Vec x) {
  const Vec half = HalfExp(Abs(x)), square = x * x;
  const Vec series = Polynomial(square, 1.0F / 6, 1.0F / 120, 1.0F / 5040, 1.0F / 362880);
  return square < 1 ? MultiplyAdd(x * square, series, x) : TimesSignOf(half - 0.25F / half, x);
}

Vec Cosh(Vec x) {
  const Vec half = HalfExp(Abs(x));
  return half + 0.25F / half;
}

// Beyond this, 1 vanishes beside a number, whose square may overflow.
constexpr float kHuge = 0x1p30F;

Vec Asinh(Vec x) {
  const Vec size = Abs(x), square = x * x;
  const Vec log = Log1p(size > kHuge ? size : size + square / (1 + Sqrt(1 + square)));
  return TimesSignOf(size > kHuge ? log + kLn2 : log, x);
}

Vec Acosh(Vec x) {
  const Vec log = Log1p(x > kHuge ? x : (x - 1) + Sqrt(x - 1) * Sqrt(x + 1));
  return x > kHuge ? log + kLn2 : log;
}

Vec Atanh(Vec x) { return TimesSignOf(0.5F * Log1p(2 * Abs(x) / (1 - Abs(x))), x); }

// tanh(ln(1 + e)) = n / (n + 2), where n = e (e + 2).
Vec Mish(Vec x) {
  const Vec e = Exp(Min(x, Splat(20))), n = e * (e + 2);
  return x * (n / (n + 2));
}

void Apply(Curve curve, float alpha, float beta, const float* from, float* to, int64_t count) {
  const auto map = [=](auto function) {
    ForEachPiece(count, [=](auto piece) { piece.Write(to, function(piece.Read(from))); });
  };
  switch (curve) {
    case Curve::kAbs: return map([](Vec x) { return Abs(x); });
    case Curve::kNeg: return map([](Vec x) { return -x; });
    case Curve::kSign: return map([](Vec x) { return Abs(x) > 0 ? TimesSignOf(Splat(1), x) : Abs(x); });
    case Curve::kReciprocal: return map([](Vec x) { return 1 / x; });
    case Curve::kFloor: return map([](Vec x) { return Floor(x); });
    case Curve::kCeil: return map([](Vec x) { return -Floor(-x); });
    case Curve::kRound: return map([](Vec x) { return Round(x); });
    case Curve::kExpm1: return map([](Vec x) { return Expm1(x); });
    case Curve::kLog1p: return map([](Vec x) { return Log1p(x); });
    case Curve::kTan: return map([](Vec x) { return Sinusoid<false>(x) / Sinusoid<true>(x); });
    case Curve::kAsin: return map([](Vec x) { return Asin(x); });
    case Curve::kAcos: return map([](Vec x) { return Acos(x); });
    case Curve::kAtan: return map([](Vec x) { return Atan(x); });
    case Curve::kSinh: return map([](Vec x) { return Sinh(x); });
    case Curve::kCosh: return map([](Vec x) { return Cosh(x); });
    case Curve::kAsinh: return map([](Vec x) { return Asinh(x); });
    case Curve::kAcosh: return map([](Vec x) { return Acosh(x); });
    case Curve::kAtanh: return map([](Vec x) { return Atanh(x); });
    case Curve::kSelu: return map([=](Vec x) { return beta * (x > 0 ? x : alpha * Expm1(x)); });
    case Curve::kCelu: return map([=](Vec x) { return x > 0 ? x : alpha * Expm1(x / alpha); });
    case Curve::kMish: return map([](Vec x) { return Mish(x); });
    case Curve::kSoftsign: return map([](Vec x) { return x / (1 + Abs(x)); });
    case Curve::kThresholdedRelu: return map([=](Vec x) { return x > alpha ? x : Vec{}; });
    case Curve::kShrink: return map([=](Vec x) { return x < -alpha ? x + beta : x > alpha ? x - beta : Vec{}; });
  }
}

void PRelu(const float* x, const float* slope, float* y, int64_t count) {
  ForEachPiece(count, [=](auto piece) {
    const Vec value = piece.Read(x);
    piece.Write(y, value < 0 ? value * piece.Read(slope) : value);
  });
}

// Stores function(x, scale, zero).
template <class Function>
void MapScaled(const float* x, Quantization by, float* y, int64_t count, Function function) {
  const Vec only_scale = Splat(*by.scale), only_zero = Splat(*by.zero);
  ForEachPiece(count, [=](auto piece) {
    piece.Write(y, function(piece.Read(x), by.scale_step == 0 ? only_scale : piece.Read(by.scale),
                            by.zero_step == 0 ? only_zero : piece.Read(by.zero)));
  });
}

void Quantize(const float* from, const Quantization& by, float low, float high, int32_t* to, int64_t count) {
  MapScaled(from, by, reinterpret_cast<float*>(to), count, [=](Vec x, Vec scale, Vec zero) {
    // Beyond 2^22, where this rounding fails, the result is clamped anyway.
    const Vec level = (x / scale + kRounder) - kRounder + zero;
    return (Vec) __builtin_convertvector(level > low ? Min(level, Splat(high)) : Splat(low), IntVec);
  });
}

void Dequantize(const float* from, const Quantization& by, float* to, int64_t count) {
  MapScaled(from, by, to, count, [](Vec x, Vec scale, Vec zero) { return (x - zero) * scale; });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ElementKernels& CompiledFor<ElementKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr ElementKernels kFamily = {Apply, PRelu, Quantize, Dequantize};
  return kFamily;
}

}  // namespace ortolan
