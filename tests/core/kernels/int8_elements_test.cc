#include "kernels/elementwise/int8_elements.h"

#include <algorithm>
#include <numeric>

#include "kernels/support.h"

namespace ortolan::testing {
namespace {

std::vector<uint8_t> AnyBytes(Random& random, int64_t count) {
  std::vector<uint8_t> bytes(count);
  std::ranges::generate(bytes, [&] { return random.Bits(); });
  return bytes;
}

int Level(uint8_t byte, const QuantParams& params) {
  return (params.is_signed ? static_cast<int8_t>(byte) : byte) - params.zero;
}

TEST_CASE("quantising to bytes rounds ties to even, and saturates") {
  const std::vector<float> x = {1, 3, -1, -3, 500, -500, NAN, INFINITY, -INFINITY};
  ForEachSetting([&](const Context& context, Isa isa) {
    std::vector<uint8_t> y(x.size());
    QuantizeToInt8(context, x.data(), {2, 11, false}, y.data(), std::ssize(x), isa);
    CHECK(y == std::vector<uint8_t>{11, 13, 11, 9, 255, 0, 0, 255, 0});
  });
}

TEST_CASE("the loops over bytes take runs of every length") {
  Random random(1);
  for (const int64_t count : {0, 1, 15, 16, 33, 63, 64, 65, 1000}) {
    INFO(count, " values");
    const QuantParams params = {0.25F, 9, count % 2 == 1}, result = {8, 100, false};
    const std::vector<uint8_t> x = AnyBytes(random, count), table = AnyBytes(random, 256);
    std::vector<float> other(count), reals;
    std::vector<uint8_t> looked_up, sums, products;
    const auto rounded = [](float real) { return std::clamp<float>(std::nearbyint(real / 8) + 100, 0, 255); };
    for (int64_t i = 0; i < count; ++i) {
      other[i] = random.Between(-50, 50);
      reals.push_back(Level(x[i], params) * params.scale);
      looked_up.push_back(table[x[i]]);
      sums.push_back(rounded(reals[i] + other[i]));
      products.push_back(rounded(reals[i] * other[i]));
    }
    ForEachIsa([&](Isa isa) {
      const auto& kernels = Kernels<Int8ElementKernels>(isa);
      std::vector<uint8_t> y = x;
      LookUpKernel(isa)(table.data(), y.data(), y.data(), count);
      CHECK(y == looked_up);
      Int8Combination how = {
          false, {false, true}, {DequantizationOf(params, 8), {0, 0, 0.125F}}, RequantizationOf(result)};
      kernels.combine(how, x.data(), other.data(), y.data(), count);
      CHECK(y == sums);
      how.multiplies = true;
      how.operands[1].factor = 1;
      kernels.combine(how, x.data(), other.data(), y.data(), count);
      CHECK(y == products);
      std::vector<float> floats(count);
      DequantizeInt8(Context(), x.data(), params, floats.data(), count, isa);
      CHECK(floats == reals);
      CHECK(kernels.sum(x.data(), count) == std::accumulate(x.begin(), x.end(), 0U));
    });
  }
}

TEST_CASE("a range includes 0 and the extreme at any place, and ignores NaN") {
  for (int64_t place = 0; place < 150; place += 7) {
    std::vector<float> x(150, 1);
    x[(place + 1) % 150] = x[(place + 64) % 150] = NAN;
    for (const float extreme : {-3.0F, 5.0F}) {
      x[place] = extreme;
      ForEachIsa([&](Isa isa) {
        const FloatRange range = RangeWithZero(Context(), x.data(), std::ssize(x), isa);
        CHECK(range.least == std::min(0.0F, extreme));
        CHECK(range.most == std::max(1.0F, extreme));
      });
    }
  }
}

TEST_CASE("a softmax of levels rounds the exact one") {
  Random random(2);
  for (const int64_t length : {1, 7, 16, 77, 300}) {
    constexpr int64_t kRows = 9;
    const QuantParams from = {random.Pick({0.01F, 0.2F}), 3, length % 2 == 1}, to = {1.0F / 255, -128, true};
    const std::vector<uint8_t> x = AnyBytes(random, kRows * length);
    ForEachSetting([&](const Context& context, Isa isa) {
      std::vector<uint8_t> y = x;
      SoftmaxInt8(context, PrepareSoftmax(from, to), y.data(), y.data(), kRows, length, isa);
      const auto term = [&](int64_t at) { return std::exp(double{from.scale} * Level(x[at], from)); };
      double worst = 0;
      for (int64_t first = 0; first < kRows * length; first += length) {
        double sum = 0;
        for (int64_t at = first; at < first + length; ++at) sum += term(at);
        for (int64_t at = first; at < first + length; ++at)
          worst = std::max(worst, std::abs(Level(y[at], to) - 255 * term(at) / sum));
      }
      CHECK(worst < 0.501);
    });
  }
}

}  // namespace
}  // namespace ortolan::testing
