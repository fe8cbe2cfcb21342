#include "kernels/gemm/decoded_product.h"
#include "kernels/gemm/low_bit_kernels.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "kernels/support.h"

namespace ortolan::testing {
namespace {

void MultiplyBy(const Context& context, const BlockCodes& matrix, LowBitLayout::Inputs inputs, Isa isa, const float* x,
                int64_t rows, float* c, const Epilogue& epilogue = {}) {
  const Owned packed(context, matrix, ChooseLayout(matrix, inputs, isa));
  Gemm(context, {x, rows, matrix.depth, matrix.depth}, packed, c, matrix.columns, epilogue);
}

TEST_CASE("codes that index a table stand for its values, in products and in columns that are read back") {
  constexpr int64_t kRows = 9, kDepth = 60, kBlock = 16, kBlocks = 4, kColumns = 37;
  Random random(2);
  std::vector<uint8_t> codes(kColumns * kBlocks * kBlock / 2);
  for (uint8_t& byte : codes) byte = random.Bits();
  const std::vector<float> table = random.Floats(16), scales = random.Floats(kColumns * kBlocks);
  const std::vector<float> x = random.Floats(kRows * kDepth);
  std::vector<float> weights;
  std::vector<double> expected(kRows * kColumns);
  for (int64_t column = 0; column < kColumns; ++column) {
    for (int64_t k = 0, at = column * kBlocks * kBlock; k < kDepth; ++k, ++at) {
      weights.push_back(table[codes[at / 2] >> at % 2 * 4 & 15] * scales[at / kBlock]);
      for (int64_t row = 0; row < kRows; ++row)
        expected[row * kColumns + column] += x[row * kDepth + k] * weights.back();
    }
  }
  const BlockCodes matrix = {kDepth, kColumns, 4, kBlock, codes.data(), scales.data(), nullptr, table.data()};
  ForEachSetting([&](const Context& context, Isa isa) {
    std::vector<float> c(expected.size()), read(weights.size());
    MultiplyBy(context, matrix, LowBitLayout::kInt8, isa, x.data(), kRows, c.data());
    CHECK(Difference(c, expected, {1e-5}) == "");
    const Owned packed(context, matrix, ChooseLayout(matrix, LowBitLayout::kFloats, isa));
    for (int64_t column = 0; column < kColumns; ++column) ReadColumn(packed, column, &read[column * kDepth]);
    CHECK(read == weights);
  });
}

TEST_CASE("products with weights of few bits match those with the widened weights") {
  Random random(1);
  for (int round = 0; round < 120; ++round) {
    const int64_t rows = random.Pick({1, 2, 3, 7, 13, 29}), columns = random.Between(1, 70);
    const int64_t depth = random.Between(1, random.OneIn(4) ? 700 : 100);
    const int64_t block = random.Pick({8, 16, 24, 32, 128, 144, 256, 1024}), blocks = CeilDivide(depth, block);
    const int bits = random.Pick({2, 4, 8});
    const bool has_zeros = random.OneIn(2), narrow = random.OneIn(2), rounds = random.OneIn(2);
    INFO("round ", round);
    std::vector<uint8_t> codes(columns * blocks * block * bits / 8);
    for (uint8_t& byte : codes) byte = random.Bits();
    if (random.OneIn(3)) std::fill_n(codes.begin(), random.Between(0, std::ssize(codes)), 0x88);
    std::vector<float> scales = random.Floats(columns * blocks), zeros = random.Floats(columns * blocks, 0, 1 << bits);
    for (float& scale : scales) scale = (narrow ? std::round(scale * 64) : scale * 64) / (64 << bits);
    for (float& zero : zeros) zero = !has_zeros ? 1 << (bits - 1) : narrow ? std::floor(zero) : zero;
    std::vector<float> x = random.Floats(rows * depth);
    // Inputs that 8 bits hold exactly, with another scale in each block.
    for (int64_t i = 0; rounds && i < rows * depth; ++i) {
      x[i] = (i % depth % block == 0 ? -127 : std::round(x[i] * 127)) / (128 << (i % depth / block % 3));
    }
    const std::vector<float> bias = random.Floats(columns), residual = random.Floats(rows * columns);
    std::vector<double> expected;
    for (int64_t i = 0; i < rows * columns; ++i) {
      double sum = bias[i % columns] + residual[i];
      for (int64_t k = 0, first = i % columns * blocks; k < depth; ++k) {
        const int64_t bit = (first * block + k) * bits;
        const double code = codes[bit / 8] >> bit % 8 & ((1 << bits) - 1);
        sum += x[i / columns * depth + k] * (code - zeros[first + k / block]) * scales[first + k / block];
      }
      expected.push_back(std::tanh(sum));
    }
    const BlockCodes matrix = {
        depth, columns, bits, block, codes.data(), scales.data(), has_zeros ? zeros.data() : nullptr};
    ForEachSetting([&](const Context& context, Isa isa) {
      std::vector<float> c = residual;
      MultiplyBy(context, matrix, rounds ? LowBitLayout::kInt8 : LowBitLayout::kFloats, isa, x.data(), rows, c.data(),
                 {1, bias.data(), c.data(), {ScalarOp::kTanh}});
      CHECK(Difference(c, expected, {1e-5}) == "");
    });
  }
}

TEST_CASE("a row of a low-bit product has the same bits alone as among many") {
  constexpr int64_t kRows = 151, kDepth = 608, kColumns = 33;
  Random random(3);
  std::vector<uint8_t> codes(kColumns * kDepth);
  for (uint8_t& byte : codes) byte = random.Bits();
  const std::vector<float> x = random.Floats(kRows * kDepth), scales = random.Floats(kColumns * kDepth / 32);
  ForEachIsa([&](Isa isa) {
    for (int kind = 0; kind < 8; ++kind) {
      const Context context = WithThreads(1);
      const BlockCodes matrix = {kDepth,       kColumns,      kind % 2 == 0 ? 4 : 8,        32,
                                 codes.data(), scales.data(), kind < 4 ? x.data() : nullptr};
      const Owned packed(context, matrix, ChooseLayout(matrix, static_cast<LowBitLayout::Inputs>(kind / 2 % 2), isa));
      std::vector<float> together(kRows * kColumns), alone(together.size());
      Gemm(context, {x.data(), kRows, kDepth, kDepth}, packed, together.data(), kColumns);
      for (int64_t row = 0; row < kRows; ++row) {
        Gemm(context, {&x[row * kDepth], 1, kDepth, kDepth}, packed, &alone[row * kColumns], kColumns);
      }
      CHECK(together == alone);
    }
  });
}

TEST_CASE("an input of any size leaves alone the results in which its weight is zero") {
  constexpr int64_t kDepth = 200, kColumns = 40, kOdd = 70;
  const std::vector<float> odd_values = {1e7F, 1e20F, -3e38F, INFINITY, NAN, 0};
  const int64_t rows = std::ssize(odd_values);
  Random random(4);
  for (const int64_t block : {8, 40, 200}) {
    // Only one column has a zero where the odd value stands, and the last row is tiny instead.
    std::vector<uint8_t> codes(kColumns * kDepth / 2);
    for (uint8_t& byte : codes) byte = random.Bits();
    for (int64_t column = 0; column < kColumns; ++column) codes[(column * kDepth + kOdd) / 2] = column == 5 ? 8 : 9;
    const std::vector<float> scales = random.Floats(kColumns * kDepth / block, 0.5, 1);
    std::vector<float> x = random.Floats(rows * kDepth), transposed(x.size());
    for (int64_t k = 0; k < kDepth; ++k) x[(rows - 1) * kDepth + k] *= 0x1p-100F;
    std::vector<double> expected(rows * kColumns);
    for (int64_t row = 0; row < rows; ++row) {
      x[row * kDepth + kOdd] = odd_values[row];
      for (int64_t at = 0; at < kColumns * kDepth; ++at) {
        const double value = transposed[at % kDepth * rows + row] = x[row * kDepth + at % kDepth];
        expected[row * kColumns + at / kDepth] += value * ((codes[at / 2] >> at % 2 * 4 & 15) - 8) * scales[at / block];
      }
    }
    for (int64_t column = 0; column < kColumns; ++column) expected[(rows - 1) * kColumns + column] *= 0x1p100;
    const BlockCodes matrix = {kDepth, kColumns, 4, block, codes.data(), scales.data(), nullptr};
    ForEachSetting([&](const Context& context, Isa isa) {
      const Owned packed(context, matrix, ChooseLayout(matrix, LowBitLayout::kFloats, isa));
      for (const MatrixView& left :
           {MatrixView{x.data(), rows, kDepth, kDepth}, MatrixView{transposed.data(), rows, kDepth, 1, rows}}) {
        std::vector<float> c(expected.size());
        Gemm(context, left, packed, c.data(), kColumns);
        for (int64_t column = 0; column < kColumns; ++column) c[(rows - 1) * kColumns + column] *= 0x1p100F;
        CHECK(Difference(c, expected, {1e-4, 1e-5}) == "");
      }
    });
  }
}

TEST_CASE("the largest sums of unrounded inputs do not overflow") {
  constexpr int64_t kDepth = 256;
  const std::vector<uint8_t> codes(kDepth / 2, 0);
  const std::vector<float> scales(kDepth, 1);
  for (const int64_t block : {8, 32, 64, 128, 256}) {
    for (const float value : {1.0F, -1.984F, 1.9843F, 1.985F, 1.9999999F, -1.9999999F}) {
      const std::vector<float> x(kDepth, value);
      ForEachIsa([&](Isa isa) {
        std::vector<float> c(1);
        MultiplyBy(WithThreads(1), {kDepth, 1, 4, block, codes.data(), scales.data(), nullptr}, LowBitLayout::kFloats,
                   isa, x.data(), 1, c.data());
        CHECK(Difference(c, std::vector<double>{-8.0 * kDepth * value}, {0, 4e-6}) == "");
      });
    }
  }
}

TEST_CASE("any run of a list of table codes is decoded, up to the list's last byte") {
  constexpr int64_t kCount = 101;
  Random random(6);
  std::vector<uint8_t> codes(CeilDivide(kCount, 2));
  for (uint8_t& byte : codes) byte = random.Bits();
  const std::vector<float> table = random.Floats(16), scales = random.Floats(CeilDivide(kCount, 16));
  for (int64_t first = 0; first < kCount; first += 3) {
    std::vector<float> expected;
    for (int64_t at = first, end = first % 4 < 2 ? kCount : random.Between(first, kCount); at < end; ++at) {
      expected.push_back(table[codes[at / 2] >> (at % 2 == 0 ? 4 : 0) & 15] * scales[at / 16]);
    }
    ForEachIsa([&](Isa isa) {
      std::vector<float> actual(expected.size());
      Kernels<LowBitKernels>(isa).decode_run({codes.data(), std::ssize(codes), table.data(), scales.data(), 4}, first,
                                             std::ssize(actual), actual.data());
      CHECK(actual == expected);
    });
  }
}

TEST_CASE("a matrix that is decoded block by block multiplies as its floats do") {
  Random random(5);
  for (int round = 0; round < 12; ++round) {
    const int64_t rows = random.Pick({1, 9}), depth = random.Pick({1, 37, 1100}), columns = random.Between(1, 150);
    const bool by_columns = round % 2 == 0;
    const std::vector<float> x = random.Floats(rows * depth), weights = random.Floats(depth * columns);
    std::vector<double> expected(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k) {
        expected[i] +=
            x[i / columns * depth + k] * weights[by_columns ? i % columns * depth + k : k * columns + i % columns];
      }
    }
    const auto decode = [&](int64_t line, IndexRange part, float* to) {
      std::copy_n(&weights[line * (by_columns ? depth : columns) + part.begin], part.size(), to);
    };
    ForEachSetting([&](const Context& context, Isa isa) {
      std::vector<float> c(expected.size());
      Gemm(context, {x.data(), rows, depth, depth}, CodedMatrix{depth, columns, by_columns, decode}, c.data(), isa);
      CHECK(Difference(c, expected, {1e-4}) == "");
    });
  }
}

TEST_CASE("the largest codes and rounded inputs are exact in blocks of any length") {
  constexpr int64_t kDepth = 1280, kRows = 7;
  const std::vector<uint8_t> codes(kDepth, 0xFF);
  const std::vector<float> scales(kDepth, 1);
  for (const int bits : {4, 8}) {
    for (const int64_t block : {8, 32, 40, 64, 256}) {
      std::vector<float> x, expected;
      for (int64_t row = 0; row < kRows; ++row) {
        x.resize(x.size() + kDepth, row % 2 == 0 ? 127 : -127);
        expected.push_back(x.back() * kDepth * static_cast<float>((1 << (bits - 1)) - 1));
      }
      ForEachSetting([&](const Context& context, Isa isa) {
        std::vector<float> c(kRows);
        MultiplyBy(context, {kDepth, 1, bits, block, codes.data(), scales.data(), nullptr}, LowBitLayout::kInt8, isa,
                   x.data(), kRows, c.data());
        CHECK(Difference(c, expected, {}) == "");
      });
    }
  }
}

TEST_CASE("rounding inputs to int8 keeps NaN, and takes blocks of zeros and of tiny values") {
  const std::vector<uint8_t> codes(8, 0x99);
  const float scale = 1;
  std::vector<float> x(4 * 16, 0);
  x[3] = NAN;
  x[16] = 1e-44F;
  x[32] = 127;
  x[33] = 0.6F;
  ForEachSetting([&](const Context& context, Isa isa) {
    std::vector<float> c(4);
    MultiplyBy(context, {16, 1, 4, 16, codes.data(), &scale, nullptr}, LowBitLayout::kInt8, isa, x.data(), 4, c.data());
    CHECK(Difference(c, std::vector<float>{NAN, 0, 128, 0}, {}) == "");
  });
}

}  // namespace
}  // namespace ortolan::testing
