#pragma once

// Functions of each lane of a vector, good to a few units in the last place unless they say otherwise. The
// polynomials are minimax fits over the interval named beside each.

#include "kernels/simd/lanes.h"
#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLowest = -__FLT_MAX__;
inline constexpr float kLog2E = 1.44269504F;

// ln 2 in two parts, the first so short that its product with any exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

// Adding this rounds a small number to a whole one, which then stands in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

inline Vec Abs(Vec x) { return (Vec)((IntVec)x & INT32_MAX); }
inline Vec TimesSignOf(Vec x, Vec sign) { return (Vec)((IntVec)x ^ ((IntVec)sign & INT32_MIN)); }
inline Vec Clamp(Vec x, float low, float high) { return Min(Max(x, Splat(low)), Splat(high)); }

// The coefficients start with the constant one.
template <class... Floats>
[[gnu::always_inline]] inline Vec Polynomial(Vec x, float constant, Floats... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return Splat(constant);
  } else {
    return MultiplyAdd(Polynomial(x, higher...), x, Splat(constant));
  }
}

// x 2^n for a whole n between -252 and 254, rounded once.
inline Vec TimesPowerOfTwo(Vec x, Vec n) {
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(0xFFFF, x, n);
#else
  const IntVec biased = ((IntVec)(n + (kRounder + 254))) & 511, half = biased >> 1;
  return x * (Vec)(half << 23) * (Vec)((biased - half) << 23);
#endif
}

// 2^x for x up to 127, cheaply. It is 0 below 2^-100, so that neither it nor its products are slow denormals.
[[gnu::always_inline]] inline Vec FlushedExp2(Vec x) {
#ifdef __AVX512F__
  const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);  // From 0 to 1.
  const Vec power =
      Polynomial(fraction, 1.0F, 0.693151295F, 0.240164593F, 0.0557995141F, 0.00901748054F, 0.00186695252F);
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, Splat(-100), _CMP_NLT_UQ), power, x);
#else
  x = x < -100 ? Splat(-127) : x;
  const Vec biased = x + (kRounder + 127);
  const Vec fraction = x - (biased - (kRounder + 127));  // From -1/2 to 1/2.
  const Vec power =
      Polynomial(fraction, 1.0F, 0.693147004F, 0.240222469F, 0.0555071123F, 0.00967129413F, 0.0013269406F);
  return power * (Vec)((IntVec)biased << 23);
#endif
}

// e^x = (1 + excess) 2^exponent
struct ExpParts {
  Vec excess, exponent;
};

[[gnu::always_inline]] inline ExpParts SplitExp(Vec x) {
  const Vec n = MultiplyAdd(x, Splat(kLog2E), Splat(kRounder)) - kRounder;
  const Vec r = MultiplyAdd(n, Splat(-kLn2Low), MultiplyAdd(n, Splat(-kLn2High), x));  // Within ln 2 / 2 of zero.
  const Vec series = Polynomial(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
  return {MultiplyAdd(r * r, series, r), n};
}

[[gnu::always_inline]] inline Vec Exp(Vec x) {
  // Underflowing to zero takes some processors a hundred cycles, and masked scores would do it all the time.
  const IntVec vanishes = x < -104;
  const auto [excess, exponent] = SplitExp(Min(vanishes ? Vec{} : x, Splat(89)));
  return vanishes ? Vec{} : TimesPowerOfTwo(excess + 1, exponent);
}

// ln((1 + f) 2^n), for 1 + f between the square roots of 1/2 and 2.
[[gnu::always_inline]] inline Vec LogOfParts(Vec f, Vec n) {
  const Vec series = Polynomial(f, -0.499999911F, 0.333339512F, -0.250017941F, 0.199620545F, -0.165696934F,
                                0.149174452F, -0.143128365F, 0.0874257162F);
  return MultiplyAdd(n, Splat(kLn2High), MultiplyAdd(f * f, series, n * kLn2Low) + f);
}

inline Vec Log(Vec x) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3, kMantissa = 0x7FFFFF;
  const IntVec denormal = x < 0x1p-126F;
  const IntVec bits = (IntVec)Abs(denormal ? x * 0x1p23F : x) - kRootOfHalf;
  const Vec exponent = __builtin_convertvector((bits >> 23) - (denormal & 23), Vec);
  const Vec finite = LogOfParts((Vec)((bits & kMantissa) + kRootOfHalf) - 1, exponent);
  const Vec undefined = x == 0 ? Splat(-kInfinity) : Splat(__builtin_nanf(""));
  return x > 0 ? (x < kInfinity ? finite : x) : undefined;
}

// ln(1 + x) for x from 0 to 1.
inline Vec LogOfOnePlus(Vec x) {
  const IntVec halve = x > 0.41421356F;
  return LogOfParts(halve ? (x - 1) * 0.5F : x, halve ? Splat(1) : Vec{});
}

inline Vec Softplus(Vec x) { return Max(x, Vec{}) + LogOfOnePlus(Exp(-Abs(x))); }

// factor / (1 + e^-x)
[[gnu::always_inline]] inline Vec TimesSigmoid(Vec factor, Vec x) {
  // e^-20 vanishes beside 1, and clamping there keeps large arguments away from denormals.
  const Vec small = Exp(-Abs(Min(x, Splat(20))));
  return (x < 0 ? factor * small : factor) / (1 + small);
}

[[gnu::always_inline]] inline Vec Sigmoid(Vec x) { return TimesSigmoid(Splat(1), x); }

[[gnu::always_inline]] inline Vec Tanh(Vec x) {
  const auto [excess, exponent] = SplitExp(2 * Min(Abs(x), Splat(10)));
  const Vec power = TimesPowerOfTwo(Splat(1), exponent);
  const Vec exp_minus_one = MultiplyAdd(excess, power, power - 1);
  return TimesSignOf(exp_minus_one / (exp_minus_one + 2), x);
}

[[gnu::always_inline]] inline Vec Erf(Vec x) {
  const Vec size = Min(Abs(x), Splat(4));
  const Vec below_seven_eighths = size * Polynomial(size * size, 1.12837911F, -0.376122177F, 0.112789564F,
                                                    -0.0266627483F, 0.00483907619F, -0.000519007328F);
  const Vec log2_of_complement =
      Polynomial(size, -0.00246543298F, -1.61697495F, -0.9375965F, -0.132299781F, 0.0227630399F, -0.00184308365F);
  return TimesSignOf(size < 0.875F ? below_seven_eighths : 1 - FlushedExp2(log2_of_complement), x);
}

// max(x, 0) - |x| P(N > |x|) for a normal N. Within 2e-7 of the true value, besides the rounding of the result.
[[gnu::always_inline]] inline Vec Gelu(Vec x) {
  const Vec size = Min(Abs(x), Splat(12));
  const Vec log2_of_tail = Polynomial(size, -1.0F, -1.1511277F, -0.45900175F, -0.0531053469F, 0.0078857718F,
                                      -0.000711044297F, 2.65772996e-05F);
  return MultiplyAdd(-size, FlushedExp2(log2_of_tail), Max(x, Vec{}));
}

// x (1 + tanh(u)) / 2 = x / (1 + e^-2u), where u = sqrt(2 / pi) (x + 0.044715 x^3). As close as Gelu is.
[[gnu::always_inline]] inline Vec GeluTanh(Vec x) {
  constexpr float kLinear = -2 * 0.7978845608028654 * 1.4426950408889634, kCubic = kLinear * 0.044715;
  const Vec size = Min(Abs(x), Splat(12));
  const Vec odds = FlushedExp2(size * Polynomial(size * size, kLinear, kCubic));
  return Max(x, Vec{}) - size * odds / (1 + odds);
}

// The sine, or the cosine as the sine a quarter turn on.
template <bool kCosine>
Vec Sinusoid(Vec x) {
  using DoubleVec = double __attribute__((vector_size(2 * sizeof(Vec))));
  // Pi in two parts, the first so short that its product with the half turns in kFar is exact.
  constexpr double kPiHigh = 3.1415926534682512, kPiLow = 1.2154201013012384e-10;
  constexpr float kFar = 65536;
  const Vec size = Abs(x);
  const Vec rounded = MultiplyAdd(size, Splat(0.318309886F), Splat(kCosine ? 0.5F : 0)) + kRounder;
  const DoubleVec half_turns = __builtin_convertvector(rounded - kRounder - (kCosine ? 0.5F : 0), DoubleVec);
  const DoubleVec reduced = __builtin_convertvector(size, DoubleVec) - half_turns * kPiHigh - half_turns * kPiLow;
  const Vec r = __builtin_convertvector(reduced, Vec), square = r * r;  // Within pi / 2 of zero.
  Vec y =
      MultiplyAdd(r * square, Polynomial(square, -0.166666597F, 0.00833306927F, -0.000198097739F, 2.60608158e-06F), r);
  y = Min(Max((Vec)((IntVec)y ^ ((IntVec)rounded << 31)), Splat(-1)), Splat(1));
  if (!kCosine) y = TimesSignOf(y, x);
  if (AnyLane(size > kFar)) [[unlikely]] {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (size[lane] > kFar) y[lane] = kCosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
    }
  }
  return y;
}

}  // namespace ortolan::ORTOLAN_ISA
