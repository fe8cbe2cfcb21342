#include "kernels/convolution.h"

#include "kernels/epilogue_support.h"
#include "kernels/window_support.h"

namespace ortolan::testing {
namespace {

struct Layer {
  Window window;
  int64_t inputs, outputs;  // Of one group.
  int64_t groups = 1, batch = 1;
  bool finite = true;
};

Window Square(int64_t input, int64_t kernel, int64_t stride = 1) {
  const WindowAxis axis = Axis(input, kernel, stride, kernel / 2, kernel / 2);
  return {{{}, axis, axis}};
}

void CheckLayer(Random& random, const Layer& layer) {
  const Window& window = layer.window;
  INFO(Format("{} images, {} groups of {} to {} channels, {}", layer.batch, layer.groups, layer.inputs, layer.outputs,
              Describe(window)));
  const int64_t inputs = layer.groups * layer.inputs, outputs = layer.groups * layer.outputs;
  const int64_t taps = Count(window, &WindowAxis::kernel), pixels = layer.batch * Count(window, &WindowAxis::output);
  std::vector<float> x = random.Floats(layer.batch * Count(window, &WindowAxis::input) * inputs);
  if (!layer.finite) SprinkleNonFinite(random, x);
  const std::vector<float> weights = random.Floats(outputs * layer.inputs * taps);
  const RandomEpilogue epilogue(random, pixels * outputs, outputs);

  std::vector<double> expected(pixels * outputs);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    double* sums = expected.data() + pixel * outputs;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = PixelOf(window, pixel, tap);
      for (int64_t output = 0; source >= 0 && layer.inputs > 0 && output < outputs; ++output) {
        const float* values = &x[source * inputs + output / layer.outputs * layer.inputs];
        const float* factors = &weights[output * layer.inputs * taps + tap];
        for (int64_t input = 0; input < layer.inputs; ++input) {
          sums[output] += double{values[input]} * factors[input * taps];
        }
      }
    }
    for (int64_t output = 0; output < outputs; ++output) {
      sums[output] = epilogue.Apply(sums[output], pixel * outputs + output, output);
    }
  }

  CheckEverywhere(expected, ForSumOf(taps * layer.inputs), [&](const Context& context, Isa isa) {
    std::vector<float> y = epilogue.initial();
    const PackedFilter filter(context, weights.data(), outputs, inputs, layer.groups, window, isa);
    Convolve(context, x.data(), layer.batch, window, filter, y.data(), epilogue.For(y));
    return y;
  });
}

TEST_CASE("Convolve takes any window, any groups, NaN and infinity") {
  Random random(1);
  for (int round = 0; round < 200; ++round) {
    CheckLayer(random, {RandomWindow(random), random.Pick({0, 1, 1, 2, 3, 4, 8, 33}), random.Pick({0, 1, 2, 4, 8, 19}),
                        random.Pick({1, 1, 1, 2, 5}), random.Pick({0, 1, 1, 1, 1, 2}), !random.OneIn(4)});
  }
}

TEST_CASE("Convolve takes any window on single channels") {
  Random random(2);
  for (int round = 0; round < 120; ++round) {
    CheckLayer(random, {RandomWindow(random), 1, 1, random.Pick({1, 3, 8, 16, 37, 117}), random.Between(1, 2),
                        !random.OneIn(4)});
  }
}

TEST_CASE("Convolve cuts large layers into blocks") {
  Random random(3);
  for (const Layer& layer : {Layer{Square(23, 1), 20, 70},
                             {Square(9, 1), 12, 20, 3, 2},
                             {Square(9, 1, 2), 1100, 17},
                             {Square(37, 7, 2), 3, 20},
                             {Square(9, 9, 2), 20, 5},
                             {Square(5, 3, 2), 150, 70},
                             {Square(3, 2), 1100, 3, 2},
                             {{{{}, {}, Axis(700, 3, 2, 1, 1)}}, 40, 9},
                             {{{{}, {}, Axis(1300, 1200, 9, 50, 50)}}, 1, 5},
                             {{{{}, {}, Axis(900, 31, 1, 15, 15)}}, 1, 1, 40},
                             {Square(3, 3), 1, 1, 1000}}) {
    CheckLayer(random, layer);
  }
}

TEST_CASE("Convolve is not led astray by huge pads, strides and dilations") {
  Random random(4);
  for (const Window& window : FarReachingWindows()) {
    for (const Layer& layer : {Layer{window, 3, 2}, {window, 40, 2}, {window, 1, 1, 40}}) CheckLayer(random, layer);
  }
}

TEST_CASE("Convolve refuses a window that 64 bits cannot address") {
  Window window;
  window.axes[2] = {.stride = INT64_MAX, .pad_before = INT64_MAX, .output = 3};
  const float one = 1;
  float y[3];
  CHECK_THROWS_AS(Convolve({}, &one, 1, window, PackedFilter({}, &one, 1, 1, 1, window), y), Error);
}

TEST_CASE("Convolve stops when asked") {
  constexpr int64_t kChannels = 64, kSide = 320;
  const std::vector<float> x(kSide * kSide * kChannels);
  std::vector<float> y(x.size());
  for (const int64_t kernel : {3, 5}) {
    for (const int64_t groups : {int64_t{1}, kChannels}) {
      const PackedFilter filter({}, x.data(), kChannels, kChannels, groups, Square(kSide, kernel));
      CheckStops(
          [&](const Context& context) { Convolve(context, x.data(), 1, Square(kSide, kernel), filter, y.data()); });
    }
  }
}

}  // namespace
}  // namespace ortolan::testing
