#include "kernels/signal/fourier_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// A Unit is a number or a vector of numbers.
template <class Unit>
struct Complex {
  Unit real, imaginary;

  Complex operator+(Complex other) const { return {real + other.real, imaginary + other.imaginary}; }
  Complex operator-(Complex other) const { return {real - other.real, imaginary - other.imaginary}; }
  template <class T>
  Complex operator*(T factor) const {
    return {real * factor, imaginary * factor};
  }
  Complex TimesMinusI() const { return {imaginary, -real}; }
};

// The butterfly: a DFT of kRadix values, in place.
template <class T, int kRadix, class Unit>
[[gnu::always_inline]] inline void Butterfly(Complex<Unit> (&v)[kRadix]) {
  const auto split = [&](int low, Complex<Unit> even, Complex<Unit> odd) {
    v[low] = even + odd.TimesMinusI();
    v[kRadix - low] = even - odd.TimesMinusI();
  };
  const Complex<Unit> first = v[0], sum = v[1] + v[kRadix - 1], difference = v[1] - v[kRadix - 1];
  if constexpr (kRadix == 2) {
    v[0] = first + v[1];
    v[1] = first - v[1];
  } else if constexpr (kRadix == 3) {
    constexpr T kSine = 0.8660254037844386;
    v[0] = first + sum;
    split(1, first - sum * T{0.5}, difference * kSine);
  } else if constexpr (kRadix == 4) {
    split(1, first - v[2], difference);
    v[0] = first + v[2] + sum;
    v[2] = first + v[2] - sum;
  } else {
    // The cosines and sines of 2 pi / 5 and 4 pi / 5.
    constexpr T kCosine1 = 0.30901699437494745, kCosine2 = -0.8090169943749475;
    constexpr T kSine1 = 0.9510565162951535, kSine2 = 0.5877852522924731;
    const Complex<Unit> inner_sum = v[2] + v[3], inner_difference = v[2] - v[3];
    v[0] = first + sum + inner_sum;
    split(1, first + sum * kCosine1 + inner_sum * kCosine2, difference * kSine1 + inner_difference * kSine2);
    split(2, first + sum * kCosine2 + inner_sum * kCosine1, difference * kSine2 - inner_difference * kSine1);
  }
}

template <int kRadix, class Unit, class T>
void Pass(const FourierPass<T> pass) {
  constexpr int64_t kStep = sizeof(Unit) / sizeof(T);  // NOLINT(bugprone-sizeof-expression): a unit may be one T.
  for (int64_t group = 0; group < pass.groups; ++group) {
    for (int64_t next = 0; next < pass.run; next += kStep) {
      const int64_t at = Min(next, pass.run - kStep);  // The last vector may overlap the one before it.
      Complex<Unit> v[kRadix];
      for (int k = 0; k < kRadix; ++k) {
        const int64_t from = (k * pass.groups + group) * pass.run + at;
        __builtin_memcpy(&v[k].real, pass.x.real + from, sizeof(Unit));
        __builtin_memcpy(&v[k].imaginary, pass.x.imaginary + from, sizeof(Unit));
      }
      Butterfly<T>(v);
      for (int k = 0; k < kRadix; ++k) {
        const int64_t turn = group * k * pass.twiddle_step, to = (group * kRadix + k) * pass.run + at;
        if (k > 0) v[k] = v[k] * pass.twiddles.real[turn] - v[k].TimesMinusI() * pass.twiddles.imaginary[turn];
        __builtin_memcpy(pass.y.real + to, &v[k].real, sizeof(Unit));
        __builtin_memcpy(pass.y.imaginary + to, &v[k].imaginary, sizeof(Unit));
      }
    }
  }
}

template <class Unit, class T>
void PassOfUnits(const FourierPass<T>& pass) {
  if (pass.radix == 2) return Pass<2, Unit>(pass);
  if (pass.radix == 3) return Pass<3, Unit>(pass);
  if (pass.radix == 4) return Pass<4, Unit>(pass);
  Pass<5, Unit>(pass);
}

void FloatPass(const FourierPass<float>& pass) {
  pass.run >= kLanes ? PassOfUnits<Vec>(pass) : PassOfUnits<float>(pass);
}

void Gather(const float* const* signals, int64_t count, const float* window, float* to) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const auto samples = static_cast<int>(Min<int64_t>(kLanes, count - first));
    const Vec factors = window != nullptr ? LoadFirst(window + first, samples) : Splat(1);
    for (int64_t lane = 0; lane < SignalLanes::kLanes; lane += kLanes) {
      Vec square[kLanes];
      ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) square[i] =
          LoadFirst(signals[lane + i] + first, samples) * factors;
      Transpose(square);
      ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (i < samples) Store(to + (first + i) * SignalLanes::kLanes + lane, square[i]);
      }
    }
  }
}

void Scatter(const float* from, const float* odd, int64_t count, float scale, float* const* signals, int64_t lanes) {
  const float* parts[2] = {from, odd != nullptr ? odd : from + SignalLanes::kLanes};
  const int64_t pair_step = (odd != nullptr ? 1 : 2) * SignalLanes::kLanes;
  for (int64_t first = 0; first < count; first += kLanes) {
    const auto samples = static_cast<int>(Min<int64_t>(kLanes, count - first));
    for (int64_t lane = 0; lane < lanes; lane += kLanes) {
      Vec square[kLanes];
      ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] = i < samples ? Load(parts[i % 2] + (first / 2 + i / 2) * pair_step + lane) * scale : Vec{};
      }
      Transpose(square);
      ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (lane + i < lanes)
          StorePart(signals[lane + i] + first, square[i], kMasksAreFree || samples < kLanes, samples);
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const SignalLanes& CompiledFor<SignalLanes, ORTOLAN_ISA::kIsa>() {
  static constexpr SignalLanes kFamily = {ORTOLAN_ISA::Gather, ORTOLAN_ISA::Scatter};
  return kFamily;
}

template <>
const FourierKernels<float>& CompiledFor<FourierKernels<float>, ORTOLAN_ISA::kIsa>() {
  static constexpr FourierKernels<float> kFamily = {ORTOLAN_ISA::FloatPass};
  return kFamily;
}

template <>
const FourierKernels<double>& CompiledFor<FourierKernels<double>, ORTOLAN_ISA::kIsa>() {
  static constexpr FourierKernels<double> kFamily = {ORTOLAN_ISA::PassOfUnits<double, double>};
  return kFamily;
}

}  // namespace ortolan
