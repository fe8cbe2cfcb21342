#include "kernels/conv/int8_convolution.h"

#include <algorithm>

#include "kernels/conv/window_geometry.h"
#include "kernels/support.h"

namespace ortolan::testing {
namespace {

int LevelOf(uint8_t byte, bool is_signed) { return is_signed ? static_cast<int8_t>(byte) : byte; }

QuantParams RandomQuantParams(Random& random, float scale) {
  const bool is_signed = random.OneIn(2);
  return {scale, LevelOf(random.Bits(), is_signed), is_signed};
}

// Many are the extremes, on which a kernel that saturates goes wrong.
std::vector<uint8_t> RandomBytes(Random& random, int64_t count) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) byte = random.OneIn(2) ? random.Pick({127, 128, 255}) : random.Bits();
  return bytes;
}

float Rounded(float x, const QuantParams& params) {
  return std::clamp<float>(std::nearbyint(x), params.lowest() - params.zero, params.lowest() + 255 - params.zero);
}

Owned<Int8Layout> PackInt8(const Context& context, const Int8Weights& weights, const Window& window, Isa isa) {
  return {context, weights, ChooseLayout(context, weights, window, isa)};
}

struct Problem {
  explicit Problem(Random& random) : params(RandomQuantParams(random, 0.25F)), signed_weights(random.OneIn(2)) {
    const int64_t kind = random.Between(0, 3);
    groups = kind == 0 ? random.Pick({5, 16, 70}) : kind == 1 ? 3 : 1;
    inputs = kind == 0 ? 1 : random.Pick({1, 3, 4, 8, 16, 24});
    outputs = kind == 0 ? 1 : kind == 1 ? random.Between(1, 18) : random.Between(1, 80);
    for (WindowAxis& axis : window.axes) {
      if (random.OneIn(2)) continue;
      axis = {random.Between(1, 3), random.Between(1, 2), random.Between(1, 2), random.Pick({0, 0, 1, 3}),
              random.Between(0, 1)};
      if (kind == 0 && &axis == &window.axes[2]) axis.kernel = random.Between(1, 7);
      const int64_t span = (axis.kernel - 1) * axis.dilation + 1;
      axis.input = std::max<int64_t>(1, span - axis.pad_before) + random.Between(0, 3);
      axis.output = (axis.input + axis.pad_before + axis.pad_after - span) / axis.stride + 1;
    }
    taps = Volume(window, &WindowAxis::kernel);
    x = RandomBytes(random, kImages * Volume(window, &WindowAxis::input) * groups * inputs);
    weights = RandomBytes(random, groups * outputs * inputs * taps);
    zeros.assign(groups * outputs, signed_weights ? 0 : 128);
    if (random.OneIn(2)) std::ranges::generate(zeros, [&] { return LevelOf(random.Bits(), signed_weights); });
  }

  // The input pixel under a tap of an output pixel, or -1.
  int64_t Pixel(int64_t output, int64_t tap) const {
    int64_t pixel = 0, step = 1;
    for (int i = Window::kAxes; i-- > 0;) {
      const WindowAxis& axis = window.axes[i];
      const int64_t position = Position(axis, output % axis.output, tap % axis.kernel);
      if (!IsOnImage(axis, position)) return -1;
      pixel += position * step;
      step *= axis.input;
      output /= axis.output;
      tap /= axis.kernel;
    }
    return pixel + output * step;
  }

  std::vector<int32_t> Sums() const {
    const int64_t columns = groups * outputs;
    std::vector<int32_t> sums(kImages * Volume(window, &WindowAxis::output) * columns);
    for (int64_t item = 0; item < std::ssize(sums) / columns * taps; ++item) {
      const int64_t pixel = Pixel(item / taps, item % taps);
      for (int64_t i = 0; pixel >= 0 && i < columns * inputs; ++i) {
        const int64_t column = i / inputs;
        sums[item / taps * columns + column] +=
            (LevelOf(x[(pixel * groups + column / outputs) * inputs + i % inputs], params.is_signed) - params.zero) *
            (LevelOf(weights[i * taps + item % taps], signed_weights) - zeros[column]);
      }
    }
    return sums;
  }

  static constexpr int64_t kImages = 2;
  QuantParams params;
  bool signed_weights;
  int64_t groups, inputs, outputs, taps;
  Window window;
  std::vector<uint8_t> x, weights;
  std::vector<int32_t> zeros;
};

TEST_CASE("convolutions of bytes are exact, and so is what becomes of their sums") {
  Random random(2);
  for (int round = 0; round < 150; ++round) {
    INFO("round ", round);
    const Problem p(random);
    const std::vector<int32_t> sums = p.Sums();
    const int64_t columns = p.groups * p.outputs;
    const std::vector<float> scales = random.Floats(columns, 0.001F, 0.01F), bias = random.Floats(columns);
    const std::vector<uint8_t> residual = RandomBytes(random, std::ssize(sums));
    const QuantParams own = RandomQuantParams(random, 0.5F), other = RandomQuantParams(random, 0.25F),
                      total = RandomQuantParams(random, 1);
    std::vector<float> reals;
    std::vector<uint8_t> levels, totals, looked_up;
    const std::vector<uint8_t> table = RandomBytes(random, 256);
    const std::vector<float> late_bias = random.Floats(columns, -9, 9);
    for (size_t i = 0; i < sums.size(); ++i) {
      const volatile float product =
          static_cast<float>(sums[i]) * (p.params.scale * scales[i % columns]);  // Not fused.
      reals.push_back(std::clamp(product + bias[i % columns], -20.0F, 30.0F));
      const float level = Rounded(reals[i] / own.scale, own);
      const float sum = level * own.scale + (LevelOf(residual[i], other.is_signed) - other.zero) * other.scale;
      levels.push_back(static_cast<int>(level) + own.zero);
      const int biased = static_cast<int>(Rounded(level + late_bias[i % columns] / own.scale, own)) + own.zero;
      looked_up.push_back(table[biased & 255]);
      totals.push_back(static_cast<int>(Rounded(std::max(sum, 0.0F), total)) + total.zero);
    }
    ForEachSetting([&](const Context& context, Isa isa) {
      const Int8Weights weights = {p.weights.data(),  p.signed_weights, p.groups,       p.outputs,     p.inputs,
                                   p.inputs * p.taps, p.taps,           p.zeros.data(), round % 2 == 0};
      const auto filter = PackInt8(context, weights, p.window, isa);
      Int8Epilogue epilogue = {.weight_scales = scales.data(),
                               .real = {1, bias.data(), nullptr, {ScalarOp::kClip, -20, 30}},
                               .params = own,
                               .biased = {own},
                               .residual_params = other,
                               .total = {total, kRelu}};
      const auto gives = [&](Int8Epilogue::Output output, const auto& expected, auto y, bool adds = false) {
        y.resize(expected.size());
        epilogue.output = output;
        epilogue.int8_residual = adds ? reinterpret_cast<const uint8_t*>(y.data()) : nullptr;
        ConvolveInt8(context, {p.x.data(), Problem::kImages, p.params}, p.window, filter, y.data(), epilogue);
        return y == expected;
      };
      CHECK(gives(Int8Epilogue::kSums, sums, std::vector<int32_t>()));
      CHECK(gives(Int8Epilogue::kFloats, reals, std::vector<float>()));
      CHECK(gives(Int8Epilogue::kInt8, levels, std::vector<uint8_t>()));
      CHECK(gives(Int8Epilogue::kInt8, totals, residual, true));
      epilogue.late_bias = late_bias.data();
      epilogue.table = table.data();
      CHECK(gives(Int8Epilogue::kInt8, looked_up, std::vector<uint8_t>()));
    });
  }
}

TEST_CASE("the largest inputs are exact under weights on either side of what a 16-bit sum holds") {
  constexpr int kInputs = 64, kOutputs = 16;
  Random random(4);
  const std::vector<uint8_t> x(kInputs, 255);
  const std::vector<int32_t> zeros(kOutputs);
  for (const int around : {32, -32, 64, -64, 126, -127}) {
    std::vector<uint8_t> weights(kOutputs * kInputs);
    std::vector<int32_t> expected(kOutputs), y(kOutputs);
    for (size_t i = 0; i < weights.size(); ++i) {
      weights[i] = around + random.Between(-1, 1);
      expected[i / kInputs] += 255 * LevelOf(weights[i], true);
    }
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto filter =
          PackInt8(context, {weights.data(), true, 1, kOutputs, kInputs, kInputs, 1, zeros.data()}, {}, isa);
      ConvolveInt8(context, {x.data(), 1, {}}, {}, filter, y.data(), {});
      CHECK(y == expected);
    });
  }
}

TEST_CASE("inputs that were expected to be small are exact, however many of them are not") {
  Random random(5);
  for (int round = 0; round < 100; ++round) {
    INFO("round ", round);
    Problem p(random);
    // Around 64 and 128, four inputs or two reach what an int16 holds under the largest weights.
    const int64_t rarity = random.Pick({1, 4, 30, 300}), large = random.Pick({64, 128, 254});
    for (size_t first = 0; first < p.x.size(); first += 8) {
      const bool stands_out = random.OneIn(rarity);
      for (size_t i = first; i < std::min(p.x.size(), first + 8); ++i) {
        p.x[i] = stands_out && !random.OneIn(4) ? large + random.Between(-1, 1) : random.Between(0, 9);
      }
    }
    p.params = {};
    const std::vector<int32_t> expected = p.Sums();
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto filter = PackInt8(context,
                                   {p.weights.data(), p.signed_weights, p.groups, p.outputs, p.inputs,
                                    p.inputs * p.taps, p.taps, p.zeros.data(), true},
                                   p.window, isa);
      std::vector<int32_t> y(expected.size());
      ConvolveInt8(context, {p.x.data(), Problem::kImages, p.params}, p.window, filter, y.data(), {});
      CHECK(y == expected);
    });
  }
}

TEST_CASE("inputs that were expected to be small are exact wherever tasks cut the bands of rows") {
  constexpr int64_t kRows = 530, kInputs = 64, kOutputs = 70;
  Random random(6);
  const std::vector<uint8_t> weights = RandomBytes(random, kOutputs * kInputs);
  const std::vector<int32_t> zeros(kOutputs, 5);
  std::vector<uint8_t> x(kRows * kInputs, 1);
  std::vector<int32_t> expected(kRows * kOutputs);
  for (int64_t row = 0; row < kRows; ++row) {
    if (random.OneIn(2)) std::fill_n(&x[row * kInputs + 8 * random.Between(0, 7)], 8, 255);
    for (int64_t i = 0; i < kOutputs * kInputs; ++i) {
      expected[row * kOutputs + i / kInputs] += x[row * kInputs + i % kInputs] * (LevelOf(weights[i], true) - 5);
    }
  }
  ForEachSetting([&](const Context& context, Isa isa) {
    std::vector<int32_t> y(expected.size());
    const Int8Weights given = {weights.data(), true, 1, kOutputs, kInputs, kInputs, 1, zeros.data(), true};
    ConvolveInt8(context, {x.data(), kRows, {}}, {}, PackInt8(context, given, {}, isa), y.data(), {});
    CHECK(y == expected);
  });
}

TEST_CASE("a lone step is exact at every level of its inputs, under weights of every size") {
  constexpr int kInputs = 72, kOutputs = 19, kLevels = 256;
  std::vector<uint8_t> x(kLevels * kInputs);
  for (int level = 0; level < kLevels; ++level) std::fill_n(&x[level * kInputs + level % 9 * 8], 8, level);
  const std::vector<int32_t> zeros(kOutputs);
  for (int weight = -128; weight < 128; ++weight) {
    std::vector<uint8_t> weights(kOutputs * kInputs);
    const int column = (weight + 128) % kOutputs;
    std::fill_n(&weights[column * kInputs], kInputs, weight);
    std::vector<int32_t> expected(kLevels * kOutputs), y = expected;
    for (int level = 0; level < kLevels; ++level) expected[level * kOutputs + column] = 8 * level * weight;
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto filter =
          PackInt8(context, {weights.data(), true, 1, kOutputs, kInputs, kInputs, 1, zeros.data(), true}, {}, isa);
      ConvolveInt8(context, {x.data(), kLevels, {}}, {}, filter, y.data(), {});
      CHECK(y == expected);
    });
  }
}

TEST_CASE("pooling bytes takes the largest level of each window") {
  Random random(3);
  for (int round = 0; round < 60; ++round) {
    const Problem p(random);
    const int64_t channels = p.groups * p.inputs;
    std::vector<uint8_t> expected(Problem::kImages * Volume(p.window, &WindowAxis::output) * channels), y = expected;
    for (size_t i = 0; i < y.size(); ++i) {
      int largest = p.params.lowest();
      for (int64_t tap = 0; tap < p.taps; ++tap) {
        const int64_t pixel = p.Pixel(i / channels, tap);
        if (pixel >= 0) largest = std::max(largest, LevelOf(p.x[pixel * channels + i % channels], p.params.is_signed));
      }
      expected[i] = largest;
    }
    MaxPoolInt8(WithThreads(3), {p.x.data(), Problem::kImages, p.params}, channels, p.window, y.data());
    CHECK(y == expected);
  }
}

TEST_CASE("products of two stacks are exact, whatever their sizes and strides") {
  Random random(7);
  for (int round = 0; round < 40; ++round) {
    INFO("round ", round);
    const int64_t products = random.Between(1, 2), rows = random.Pick({1, 5, 16, 35}),
                  columns = random.Pick({1, 16, 40, 67});
    const int64_t depth = random.Pick({0, 3, 16, 64, 77, 136}), offsets[] = {0, 3};
    const std::vector<uint8_t> x = RandomBytes(random, rows * depth + 3), w = RandomBytes(random, depth * columns + 3);
    const bool transposed = random.OneIn(2);
    const Int8Stack a = {{x.data(), rows, depth, depth}, offsets, RandomQuantParams(random, 1)};
    const Int8Stack b = {{w.data(), depth, columns, transposed ? 1 : columns, transposed ? depth : 1},
                         offsets,
                         RandomQuantParams(random, 1)};
    const auto at = [&](const Int8Stack& stack, int64_t product, int64_t row, int64_t column) {
      const int64_t place = offsets[product] + row * stack.matrix.row_stride + column * stack.matrix.column_stride;
      return LevelOf(stack.matrix.data[place], stack.params.is_signed) - stack.params.zero;
    };
    std::vector<int32_t> expected(products * rows * columns);
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t product = i / columns / rows;
      for (int64_t k = 0; k < depth; ++k)
        expected[i] += at(a, product, i / columns % rows, k) * at(b, product, k, i % columns);
    }
    ForEachSetting([&](const Context& context, Isa isa) {
      std::vector<int32_t> y(expected.size(), 1);
      MultiplyInt8(context, products, a, b, nullptr, y.data(), {}, isa);
      CHECK(y == expected);
    });
  }
}

}  // namespace
}  // namespace ortolan::testing
