#include "kernels/pool/pooling.h"

#include "kernels/epilogue_support.h"
#include "kernels/window_support.h"

namespace ortolan::testing {
namespace {

std::vector<double> Reference(const PoolProblem& problem) {
  const int64_t taps = Count(problem.window, &WindowAxis::kernel);
  std::vector<double> y;
  for (int64_t pixel = 0; pixel < problem.batch * Count(problem.window, &WindowAxis::output); ++pixel) {
    std::vector<int64_t> sources;
    double with_padding = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = PixelOf(problem.window, pixel, tap);
      if (source >= 0) sources.push_back(source);
      if (source != kPastPadding) ++with_padding;
    }
    for (int64_t channel = 0; channel < problem.channels; ++channel) {
      double sum = 0, max = -std::numeric_limits<double>::infinity();
      for (const int64_t source : sources) {
        const double x = problem.x[source * problem.channels + channel];
        sum += x;
        if (x > max || std::isnan(x)) max = x;
      }
      const double by_kind[] = {max, sum, sum / static_cast<double>(sources.size()), sum / with_padding};
      y.push_back(by_kind[problem.kind]);
    }
  }
  return y;
}

void CheckPool(Random& random, const Window& window, int64_t batch, int64_t channels, bool finite = true) {
  std::vector<float> x = random.Floats(batch * Count(window, &WindowAxis::input) * channels);
  if (!finite) SprinkleNonFinite(random, x);
  for (const auto kind :
       {PoolProblem::kMax, PoolProblem::kSum, PoolProblem::kAverage, PoolProblem::kAverageWithPadding}) {
    INFO(Format("kind {}, {} images of {} channels, {}", static_cast<int>(kind), batch, channels, Describe(window)));
    PoolProblem problem = {kind, x.data(), nullptr, batch, channels, window};
    const std::vector<double> expected = Reference(problem);
    const Tolerance tolerance = kind == PoolProblem::kMax ? Tolerance{} : ForSumOf(Count(window, &WindowAxis::kernel));
    CheckEverywhere(expected, tolerance, [&](const Context& context, Isa isa) {
      std::vector<float> y(expected.size(), 7);
      problem.y = y.data();
      Pool(context, problem, isa);
      return y;
    });
  }
}

TEST_CASE("Pool takes any window, NaN and infinity") {
  Random random(1);
  for (int round = 0; round < 150; ++round) {
    Window window = RandomWindow(random);
    for (WindowAxis& axis : window.axes) axis.output += random.OneIn(6) ? 1 : 0;  // As rounding up the size does.
    CheckPool(random, window, random.Pick({0, 1, 1, 1, 1, 3}), random.Pick({0, 1, 1, 1, 2, 3, 8, 16, 37, 83}),
              !random.OneIn(4));
  }
}

TEST_CASE("Pool takes long lines and whole images") {
  Random random(2);
  for (const bool finite : {true, false}) {
    CheckPool(random, {{{}, Axis(7, 7), Axis(7, 7)}}, 1, 700, finite);
    CheckPool(random, {{{}, Axis(7, 7), Axis(7, 7)}}, 50, 1, finite);
    CheckPool(random, {{Axis(3, 2), Axis(4, 3), Axis(70, 30, 9, 9, 9)}}, 2, 1, finite);
    CheckPool(random, {{{}, Axis(37, 37), Axis(33, 33)}}, 1, 150, finite);
    CheckPool(random, {{Axis(5, 5), Axis(20, 19), Axis(30, 12, 5, 2, 2, 2)}}, 1, 3, finite);
    CheckPool(random, {{Axis(3, 2), Axis(11, 5, 1, 2, 2), Axis(17, 13, 2, 6, 6)}}, 2, 19, finite);
    for (const int64_t stride : {1, 2}) CheckPool(random, {{{}, {}, Axis(1300, 3, stride, 1, 1)}}, 1, 3, finite);
  }
}

TEST_CASE("Pool keeps its precision over a million pixels") {
  for (const int64_t channels : {1, 3}) {
    const std::vector<float> x(1'000'000 * channels, 0.1F);
    CheckEverywhere(std::vector<double>(channels, 0.1), {0, 1e-5}, [&](const Context& context, Isa isa) {
      std::vector<float> y(channels);
      Pool(context,
           {PoolProblem::kAverage, x.data(), y.data(), 1, channels, {{{}, Axis(1000, 1000), Axis(1000, 1000)}}}, isa);
      return y;
    });
  }
}

TEST_CASE("Pool is not led astray by huge pads, strides and dilations") {
  Random random(3);
  for (const Window& window : FarReachingWindows()) {
    for (const int64_t channels : {1, 40}) CheckPool(random, window, 2, channels);
  }
}

TEST_CASE("Pool spends no time on the padding under a huge kernel") {
  constexpr int64_t kHalf = int64_t{1} << 40;
  const WindowAxis axis = Axis(2, 2 * kHalf + 1, 1, kHalf, kHalf);
  const std::vector<float> x = {1, 2, 3, 4, 5, 6, 7, 8};
  std::vector<float> y(8);
  Pool({}, {PoolProblem::kAverage, x.data(), y.data(), 1, 1, {{axis, axis, axis}}});
  CHECK(y == std::vector<float>(8, 4.5));
}

TEST_CASE("Pool stops when asked, even within one line") {
  const WindowAxis axis = Axis(200'000, 100'000);
  const std::vector<float> x(axis.input);
  std::vector<float> y(axis.output);
  CheckStops(
      [&](const Context& context) { Pool(context, {PoolProblem::kMax, x.data(), y.data(), 1, 1, {{{}, {}, axis}}}); });
}

}  // namespace
}  // namespace ortolan::testing
