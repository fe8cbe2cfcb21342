#include "kernels/elementwise/vector_math.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "kernels/support.h"

namespace ortolan::testing {
namespace {

using Limits = std::numeric_limits<float>;

// Special values, floats of every magnitude, and many where the functions bend, overflow and underflow.
std::vector<float> Arguments() {
  Random random(1);
  std::vector<float> x = {0,
                          -0.0F,
                          1,
                          -1,
                          Limits::infinity(),
                          -Limits::infinity(),
                          Limits::quiet_NaN(),
                          Limits::max(),
                          Limits::lowest(),
                          Limits::min(),
                          Limits::denorm_min()};
  for (int i = 0; i < 3000; ++i) x.push_back(std::bit_cast<float>(static_cast<uint32_t>(random.Bits())));
  for (int i = 0; i < 500; ++i) x.push_back(static_cast<float>(std::numbers::pi / 2 * random.Between(-50000, 50000)));
  for (const float reach : {1.5F, 6.0F, 20.0F, 110.0F, 7e4F}) {
    for (const float value : random.Floats(1500, -reach, reach)) x.push_back(value);
  }
  return x;
}

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }
double Clipped(double x, double low, double high) { return std::isnan(x) ? x : std::clamp(x, low, high); }

// The limit of GELU at minus infinity is 0, which the plain product misses.
double Gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

TEST_CASE("activations match libm over the whole range of floats") {
  constexpr double kUlp = 0x1p-23;
  constexpr Tolerance kTight = {Limits::denorm_min(), 2 * kUlp}, kGelu = {2e-7, kUlp / 2};
  struct Case {
    ScalarFunction activation;
    Tolerance tolerance;
    double (*reference)(double);
  };
  const Case cases[] = {
      {{ScalarOp::kIdentity}, {}, [](double x) { return x; }},
      {kRelu, {}, [](double x) { return x < 0 ? 0 : x; }},
      {{ScalarOp::kClip, -1, 6}, {}, [](double x) { return Clipped(x, -1, 6); }},
      {{ScalarOp::kLeakyRelu, 0.25F}, {}, [](double x) { return x < 0 ? x / 4 : x; }},
      {{ScalarOp::kHardSigmoid, 0.25F, 0.5F}, kTight, [](double x) { return Clipped(x / 4 + 0.5, 0, 1); }},
      {{ScalarOp::kHardSwish}, {2e-7, 2 * kUlp}, [](double x) { return x * Clipped(x / 6 + 0.5, 0, 1); }},
      {{ScalarOp::kSigmoid}, kTight, Logistic},
      {{ScalarOp::kSwish, 2}, {1e-43, 2 * kUlp}, [](double x) { return x * Logistic(2 * x); }},
      {{ScalarOp::kTanh}, kTight, [](double x) { return std::tanh(x); }},
      {{ScalarOp::kGelu}, kGelu, [](double x) { return Gated(x, std::erfc(-x / std::numbers::sqrt2) / 2); }},
      {{ScalarOp::kGeluTanh},
       kGelu,
       [](double x) { return Gated(x, Logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }},
      {{ScalarOp::kErf}, kTight, [](double x) { return std::erf(x); }},
      {{ScalarOp::kExp}, kTight, [](double x) { return std::exp(x); }},
      {{ScalarOp::kLog}, kTight, [](double x) { return std::log(x); }},
      {{ScalarOp::kSqrt}, {}, [](double x) { return std::sqrt(x); }},
      {{ScalarOp::kSoftplus}, kTight, [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }},
      {{ScalarOp::kSin}, kTight, [](double x) { return std::sin(x); }},
      {{ScalarOp::kCos}, kTight, [](double x) { return std::cos(x); }},
  };
  const std::vector<float> x = Arguments();
  for (const Case& test : cases) {
    INFO("activation ", static_cast<int>(test.activation.op));
    std::vector<double> expected(x.size());
    std::ranges::transform(x, expected.begin(), test.reference);
    ForEachIsa([&](Isa isa) {
      std::vector<float> y = x;
      Kernels<VectorMath>(isa).activate(test.activation, y.data(), y.data(), std::ssize(y));
      CHECK(Difference(y, expected, test.tolerance) == "");
    });
  }
}

double Apply(ScalarOp operation, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return Limits::quiet_NaN();
  const double results[] = {a + b, a - b, a * b, a / b, std::max(a, b), std::min(a, b)};
  return results[static_cast<int>(operation) - static_cast<int>(ScalarOp::kAdd)];
}

TEST_CASE("runs combine exactly, at every length and step, and keep NaN") {
  Random random(2);
  for (int64_t count = 0; count < 40; ++count) {
    std::vector<float> a = random.Floats(count), b = random.Floats(count);
    if (count > 2) a[random.Between(1, count - 1)] = b[random.Between(1, count - 1)] = Limits::quiet_NaN();
    for (int choice = 0; choice < 24; ++choice) {
      const auto operation = static_cast<ScalarOp>(static_cast<int>(ScalarOp::kAdd) + choice / 4);
      const int64_t a_step = choice % 2, b_step = choice / 2 % 2;
      std::vector<double> expected(count + 1, 7);
      for (int64_t i = 0; i < count; ++i) expected[i] = Apply(operation, a[i * a_step], b[i * b_step]);
      ForEachIsa([&](Isa isa) {
        std::vector<float> y(count + 1, 7);
        Kernels<VectorMath>(isa).combine(operation, a.data(), a_step, b.data(), b_step, y.data(), count);
        CHECK(Difference(y, expected, {}) == "");
      });
    }
  }
}

TEST_CASE("runs reduce at every length, and keep NaN") {
  const std::pair<ScalarOp, float> identities[] = {{ScalarOp::kAdd, 0},
                                                   {ScalarOp::kMultiply, 1},
                                                   {ScalarOp::kMax, -Limits::infinity()},
                                                   {ScalarOp::kMin, Limits::infinity()}};
  Random random(3);
  for (int64_t count = 0; count < 150; ++count) {
    std::vector<float> x = random.OneIn(2) ? random.Floats(count, 0.5, 1.5) : random.Floats(count, -1.5, -0.5);
    if (count > 0 && random.OneIn(3)) x[random.Between(0, count - 1)] = Limits::quiet_NaN();
    for (const auto& identity : identities) {
      double expected = identity.second;
      for (const float value : x) expected = Apply(identity.first, expected, value);
      ForEachIsa([&](Isa isa) {
        CHECK(IsClose(Kernels<VectorMath>(isa).reduce(identity.first, x.data(), count), expected, {0, 2e-6}));
      });
    }
  }
}

TEST_CASE("long sums and dot products stay accurate") {
  const std::vector<float> x(2'000'003, 0.1F);
  const double sum = 2'000'003 * static_cast<double>(0.1F);
  ForEachIsa([&](Isa isa) {
    CHECK(IsClose(Kernels<VectorMath>(isa).reduce(ScalarOp::kAdd, x.data(), std::ssize(x)), sum, {0, 1e-6}));
    CHECK(IsClose(Kernels<VectorMath>(isa).dot(x.data(), x.data(), std::ssize(x)), sum * 0.1F, {0, 1e-6}));
  });
}

}  // namespace
}  // namespace ortolan::testing
