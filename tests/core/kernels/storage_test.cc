#include "kernels/gemm/storage.h"

#include <utility>

#include "kernels/conv/convolution.h"
#include "kernels/epilogue_support.h"
#include "kernels/window_support.h"
#include "tensor/convert.h"

namespace ortolan::testing {
namespace {

using enum Storage;

std::vector<uint16_t> Narrowed(const std::vector<float>& values, DataType type) {
  std::vector<uint16_t> halves(values.size());
  Convert(DataType::kFloat32, values.data(), type, halves.data(), std::ssize(values));
  return halves;
}

std::vector<float> Widened(const std::vector<uint16_t>& halves, DataType type) {
  std::vector<float> values(halves.size());
  Convert(type, halves.data(), DataType::kFloat32, values.data(), std::ssize(values));
  return values;
}

std::vector<float> Rounded(const std::vector<float>& values, DataType type = DataType::kBfloat16) {
  return Widened(Narrowed(values, type), type);
}

DataType TypeOf(Storage storage) { return storage == kFloat16 ? DataType::kFloat16 : DataType::kBfloat16; }

std::vector<uint16_t> EveryHalf() {
  std::vector<uint16_t> halves(1 << 16);
  for (size_t bits = 0; bits < halves.size(); ++bits) halves[bits] = static_cast<uint16_t>(bits);
  return halves;
}

TEST_CASE("Weights are stored in 16 bits only if every one of them is exact") {
  ForEachSetting([](const Context& context, Isa isa) {
    const auto choose = [&](std::span<const float> values) {
      return ChooseStorage(std::ssize(values), 64, 64, Precision::kFloat32, isa,
                           [&](Storage narrow) { return AreExactIn(context, narrow, values, isa); });
    };
    for (const Storage storage : {kFloat16, kBfloat16}) {
      std::vector<float> values = Widened(EveryHalf(), TypeOf(storage));
      values.push_back(1);
      CHECK(choose(values) == storage);
      CHECK(choose(std::span(values).first(100)) == kFloat32);
      for (const size_t place : {size_t{0}, size_t{40'001}, values.size() - 1}) {
        for (const float inexact : {1 + 0x1p-11F, 0x1p-15F + 0x1p-25F, 65536.0F + 64, 0x1p-149F}) {
          const float exact = std::exchange(values[place], inexact);
          CHECK(choose(values) == kFloat32);
          values[place] = exact;
        }
      }
    }
  });
}

TEST_CASE("Every 16-bit weight is widened to its own value") {
  const std::vector<uint16_t> halves = EveryHalf();
  const int64_t count = std::ssize(halves);
  const float one = 1;
  ForEachIsa([&](Isa isa) {
    for (const Storage storage : {kFloat16, kBfloat16}) {
      const std::vector<float> values = Widened(halves, TypeOf(storage));
      std::vector<float> c(count);
      Gemm({}, {&one, 1, 1, 1}, PackMatrix({}, {values.data(), 1, count, count}, isa, storage), c.data(), count);
      CHECK(Difference(c, values, {}) == "");
    }
  });
}

struct ProductSizes {
  int64_t rows, depth, columns;
};

std::vector<ProductSizes> SizesToTry(Random& random) {
  std::vector<ProductSizes> sizes = {{1, 2101, 130}, {50, 2101, 70}, {150, 2101, 17},
                                     {300, 33, 128}, {2, 0, 64},     {0, 5, 64}};
  for (int64_t rows = 1; rows <= 40; ++rows) {
    sizes.push_back({rows, random.Pick({1, 2, 7, 17, 32, 65}), random.Pick({1, 7, 16, 30, 48, 61, 64, 200})});
  }
  return sizes;
}

TEST_CASE("Gemm gives the very same results from weights in 16 bits") {
  Random random(1);
  for (const ProductSizes& sizes : SizesToTry(random)) {
    const int64_t rows = sizes.rows, depth = sizes.depth, columns = sizes.columns;
    INFO(Format("{}x{}x{}", rows, depth, columns));
    const Storage storage = random.Pick({kFloat16, kBfloat16});
    const std::vector<float> a = random.Floats(rows * depth);
    std::vector<float> b = Rounded(random.Floats(depth * columns), TypeOf(storage));
    if (random.OneIn(4)) SprinkleNonFinite(random, b);
    const RandomEpilogue epilogue(random, rows * columns, columns);
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto multiply = [&](const PackedMatrix& packed) {
        std::vector<float> c = epilogue.initial();
        Gemm(context, {a.data(), rows, depth, depth}, packed, c.data(), columns, epilogue.For(c), PanelsOf(packed));
        return c;
      };
      const MatrixView view = {b.data(), depth, columns, columns};
      const std::vector<float> expected = multiply(PackMatrix(context, view, isa));
      CHECK(Difference(multiply(PackMatrix(context, view, isa, storage)), expected, {}) == "");
    });
  }
}

TEST_CASE("Gemm in bfloat16 rounds its factors to the nearest, and adds in float32") {
  Random random(2);
  for (const ProductSizes& sizes : SizesToTry(random)) {
    const int64_t rows = sizes.rows, depth = sizes.depth, columns = sizes.columns;
    INFO(Format("{}x{}x{}", rows, depth, columns));
    std::vector<float> a = random.Floats(rows * depth), b = random.Floats(depth * columns);
    if (random.OneIn(4)) SprinkleNonFinite(random, random.OneIn(2) ? a : b);
    const MatrixView left =
        random.OneIn(4) ? MatrixView{nullptr, rows, depth, 1, rows} : MatrixView{nullptr, rows, depth, depth};
    const RandomEpilogue epilogue(random, rows * columns, columns);
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto multiply = [&](const std::vector<float>& x, const std::vector<float>& weights, Storage storage) {
        std::vector<float> c = epilogue.initial();
        Gemm(context, {x.data(), rows, depth, left.row_stride, left.column_stride},
             PackMatrix(context, {weights.data(), depth, columns, columns}, isa, storage), c.data(), columns,
             epilogue.For(c));
        return c;
      };
      CHECK(Difference(multiply(a, b, kBfloat16), multiply(a, Rounded(b), kFloat32), {}) == "");
      if (!MultipliesPairs(isa)) return;
      CHECK(Difference(multiply(a, b, kBfloat16Pairs), multiply(Rounded(a), Rounded(b), kFloat32), ForSumOf(depth)) ==
            "");
    });
  }
}

TEST_CASE("Gemm takes a few columns that lie one after another") {
  Random random(4);
  for (int round = 0; round < 60; ++round) {
    const int64_t rows = random.Pick({1, 3, 16, 21, 300}), depth = random.Pick({1, 16, 37, 1100});
    const int64_t columns = random.Between(1, 4), stride = columns + random.Pick({0, 3});
    INFO(Format("{}x{}x{}", rows, depth, columns));
    std::vector<float> a = random.Floats(rows * depth), b = random.Floats(depth * columns);
    if (random.OneIn(4)) SprinkleNonFinite(random, random.OneIn(2) ? a : b);
    const RandomEpilogue epilogue(random, rows * stride, columns);
    const auto multiply = [&](const Context& context, Isa isa, Storage storage) {
      std::vector<float> c = epilogue.initial();
      Gemm(context, {a.data(), rows, depth, depth},
           PackMatrix(context, {b.data(), depth, columns, columns}, isa, storage), c.data(), stride, epilogue.For(c));
      return c;
    };
    const std::vector<float> expected = multiply({}, Isa::kBaseline, kFloat32);
    CheckEverywhere({expected.begin(), expected.end()}, ForSumOf(4 * depth),
                    [&](const Context& context, Isa isa) { return multiply(context, isa, kColumns); });
  }
}

TEST_CASE("Convolve takes weights in 16 bits, and multiplies in bfloat16 if asked") {
  struct Layer {
    int64_t kernel, stride, groups, inputs, outputs;
  };
  Random random(3);
  for (const Layer& layer : {Layer{1, 1, 1, 131, 70},
                             {1, 2, 1, 1100, 17},
                             {1, 1, 3, 45, 64},
                             {7, 2, 1, 3, 64},
                             {3, 1, 2, 33, 19},
                             {3, 2, 1, 250, 64}}) {
    INFO(Format("kernel {}, {} groups of {} channels", layer.kernel, layer.groups, layer.inputs));
    const WindowAxis axis = Axis(7, layer.kernel, layer.stride, layer.kernel / 2, layer.kernel / 2);
    const Window window = {{{}, axis, axis}};
    const int64_t inputs = layer.groups * layer.inputs, outputs = layer.groups * layer.outputs;
    const int64_t depth = layer.kernel * layer.kernel * layer.inputs;
    const std::vector<float> x = random.Floats(2 * axis.input * axis.input * inputs),
                             weights = random.Floats(outputs * depth);
    const RandomEpilogue epilogue(random, 2 * axis.output * axis.output * outputs, outputs);
    ForEachSetting([&](const Context& context, Isa isa) {
      const auto convolve = [&](const std::vector<float>& image, const std::vector<float>& filter,
                                Precision precision) {
        std::vector<float> y = epilogue.initial();
        Convolve(context, image.data(), 2, window,
                 PackFilter(context, filter.data(), outputs, inputs, layer.groups, window, isa, {precision}), y.data(),
                 epilogue.For(y));
        return y;
      };
      // One weight that is too small to matter keeps them all in float32.
      const auto in_float32 = [&](const std::vector<float>& image, std::vector<float> filter) {
        filter.back() = 0x1.000002p-100F;
        return convolve(image, filter, Precision::kFloat32);
      };
      std::vector<float> filter = weights;
      filter.back() = 0;
      for (const DataType type : {DataType::kFloat16, DataType::kBfloat16}) {
        const std::vector<float> exact = Rounded(filter, type);
        CHECK(Difference(convolve(x, exact, Precision::kFloat32), in_float32(x, exact), {}) == "");
      }
      CHECK(Difference(convolve(x, filter, Precision::kBfloat16),
                       in_float32(MultipliesPairs(isa) ? Rounded(x) : x, Rounded(filter)), ForSumOf(4 * depth)) == "");
    });
  }
}

}  // namespace
}  // namespace ortolan::testing
