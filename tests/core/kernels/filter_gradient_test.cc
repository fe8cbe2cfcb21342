#include "kernels/training/filter_gradient.h"

#include "kernels/epilogue_support.h"
#include "kernels/window_support.h"

namespace ortolan::testing {
namespace {

std::vector<double> Reference(const FilterGradientProblem& problem) {
  const int64_t taps = Count(problem.window, &WindowAxis::kernel), outputs = problem.groups * problem.outputs;
  std::vector<double> dw(outputs * problem.inputs * taps);
  for (int64_t pixel = 0; pixel < problem.batch * Count(problem.window, &WindowAxis::output); ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = PixelOf(problem.window, pixel, tap);
      for (int64_t output = 0; output < outputs && source >= 0; ++output) {
        const float* x = problem.x + (source * problem.groups + output / problem.outputs) * problem.inputs;
        const double dy = problem.dy[pixel * outputs + output];
        for (int64_t input = 0; input < problem.inputs; ++input) {
          dw[(output * problem.inputs + input) * taps + tap] += dy * x[input];
        }
      }
    }
  }
  return dw;
}

// Returns the name of the algorithm.
std::string Check(Random& random, const Window& window, int64_t batch, int64_t groups, int64_t outputs, int64_t inputs,
                  bool finite = true) {
  INFO(Format("{} images, {} groups of {} to {} channels, {}", batch, groups, inputs, outputs, Describe(window)));
  const int64_t pixels = batch * Count(window, &WindowAxis::output);
  std::vector<float> x = random.Floats(batch * Count(window, &WindowAxis::input) * groups * inputs);
  const std::vector<float> dy = random.Floats(pixels * groups * outputs);
  if (x.empty() || dy.empty()) return "";
  if (!finite) x[x.size() / 2] = INFINITY;
  FilterGradientProblem problem = {x.data(), dy.data(), nullptr, batch, groups, outputs, inputs, window};
  const std::vector<double> expected = Reference(problem);
  KernelNote note;
  CheckEverywhere(expected, {1e-5 * std::sqrt(pixels), 1e-5}, [&](const Context& context, Isa isa) {
    std::vector<float> dw(expected.size(), 7);
    problem.dw = dw.data();
    DifferentiateFilter(context.Noting(note), problem, isa);
    return dw;
  });
  return note.kernel;
}

TEST_CASE("DifferentiateFilter takes any window and any groups") {
  Random random(1);
  for (int round = 0; round < 120; ++round) {
    const bool depthwise = random.OneIn(4);
    Check(random, RandomWindow(random), random.Between(1, 3),
          depthwise ? random.Pick({1, 5, 37}) : random.Pick({1, 1, 3}), depthwise ? 1 : random.Pick({1, 2, 7, 20}),
          depthwise ? 1 : random.Pick({1, 3, 16, 35}));
  }
  for (const Window& window : FarReachingWindows()) {
    Check(random, window, 2, 1, 3, 2);
    Check(random, window, 2, 3, 1, 1);
  }
}

TEST_CASE("DifferentiateFilter cuts many pixels, channels and taps into blocks") {
  Random random(2);
  Check(random, {{{}, Axis(60, 7, 2, 3, 3), Axis(61, 7, 2, 3, 3)}}, 2, 1, 9, 3);
  Check(random, {{{}, Axis(3, 3, 1, 1, 1), Axis(3, 3, 1, 1, 1)}}, 1, 1, 270, 70);
  Check(random, {{{}, {}, Axis(9, 1)}}, 1, 2, 5, 300);
  Check(random, {{{}, {}, Axis(400, 300)}}, 1, 1, 2, 2);
  CHECK(Check(random, {{{}, Axis(20, 3, 1, 1, 1), Axis(30, 3, 1, 1, 1)}}, 2, 150, 1, 1) == "depthwise filter gradient");
}

TEST_CASE("DifferentiateFilter gives exactly zero to a weight whose two channels never meet") {
  Random random(3);
  const Window window = {{{}, Axis(15, 3, 1, 1, 1), Axis(18, 3, 1, 2, 0)}};
  Check(random, window, 1, 1, 80, 80);
  Check(random, window, 1, 1, 16, 16, false);
  constexpr int64_t kBatch = 4, kChannels = 16;
  const auto sparse = [&](int64_t WindowAxis::* size) {
    std::vector<float> values = random.Floats(kBatch * Count(window, size) * kChannels, 0.5, 1);
    for (float& value : values) value = random.OneIn(30) ? value : 0;
    return values;
  };
  const std::vector<float> x = sparse(&WindowAxis::input), dy = sparse(&WindowAxis::output);
  FilterGradientProblem problem = {x.data(), dy.data(), nullptr, kBatch, 1, kChannels, kChannels, window};
  const std::vector<double> expected = Reference(problem);
  REQUIRE(std::ranges::count(expected, 0) > 100);
  CheckEverywhere(expected, {0, 1e-6}, [&](const Context& context, Isa isa) {
    std::vector<float> dw(expected.size(), 7);
    problem.dw = dw.data();
    DifferentiateFilter(context, problem, isa);
    return dw;
  });
}

}  // namespace
}  // namespace ortolan::testing
