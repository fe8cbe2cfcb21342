// What all formats of packed weights have in common.

#include "kernels/gemm/packed.h"

#include <algorithm>
#include <array>

#include "kernels/conv/convolution.h"
#include "kernels/conv/int8_filter.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "kernels/support.h"

namespace ortolan::testing {
namespace {

std::vector<uint8_t> RandomCodes(Random& random, int64_t count) {
  std::vector<uint8_t> codes(count);
  for (uint8_t& code : codes) code = random.Bits();
  return codes;
}

// Exact in bfloat16 and in float16.
std::vector<float> ShortFloats(Random& random, int64_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random.Between(-127, 127)) / 64;
  return values;
}

std::vector<Storage> StoragesFor(Isa isa, int64_t columns) {
  std::vector<Storage> storages = {Storage::kFloat32, Storage::kFloat16, Storage::kBfloat16};
  if (MultipliesPairs(isa)) storages.push_back(Storage::kBfloat16Pairs);
  if (columns <= 4) storages.push_back(Storage::kColumns);
  return storages;
}

// Packs into two places that hold different bytes, with different numbers of threads.
template <class Source, class Layout>
bool PacksTheSameAnywhere(const Source& source, const Layout& layout) {
  const Scratch<std::byte> first({}, layout.bytes()), second({}, layout.bytes());
  std::fill_n(first.data(), layout.bytes(), std::byte{0x55});
  std::fill_n(second.data(), layout.bytes(), std::byte{0xAA});
  Pack(Context(), source, layout, first.data());
  Pack(WithThreads(3), source, layout, second.data());
  return std::equal(first.data(), first.data() + layout.bytes(), second.data());
}

TEST_CASE("packing writes every byte, and no address") {
  Random random(1);
  const std::vector<float> floats = random.Floats(64 * 64 * 9), shorts = ShortFloats(random, 64 * 64 * 9);
  const std::vector<uint8_t> codes = RandomCodes(random, 64 * 64 * 9);
  const std::vector<int32_t> zeros(200, 3);
  Window window;
  window.axes[1] = window.axes[2] = {.kernel = 3, .input = 58, .output = 56};
  ForEachIsa([&](Isa isa) {
    for (const int64_t columns : {3, 70}) {
      for (const Storage storage : StoragesFor(isa, columns)) {
        CHECK(PacksTheSameAnywhere(MatrixView{shorts.data(), 131, columns, columns},
                                   MatrixLayout(131, columns, storage, isa)));
      }
    }
    for (const Filter& filter :
         {Filter{floats.data(), 1, 64, 64, 9}, {floats.data(), 2, 35, 33, 9}, {floats.data(), 19, 1, 1, 9}}) {
      for (const Precision precision : {Precision::kFloat32, Precision::kBfloat16}) {
        CHECK(PacksTheSameAnywhere(filter, ChooseLayout({}, filter, window, isa, {precision})));
      }
    }
    for (const bool small_inputs : {false, true}) {
      for (const auto [groups, outputs, inputs] : {std::array<int64_t, 3>{1, 70, 33}, {2, 19, 5}, {19, 1, 1}}) {
        const Int8Weights weights = {codes.data(), true, groups,       outputs,     inputs,
                                     inputs * 9,   9,    zeros.data(), small_inputs};
        CHECK(PacksTheSameAnywhere(weights, ChooseLayout({}, weights, window, isa)));
      }
    }
    for (const BlockCodes& matrix : {BlockCodes{70, 45, 8, 32, codes.data(), floats.data(), floats.data()},
                                     {70, 45, 4, 32, codes.data(), shorts.data(), nullptr, floats.data(), 2}}) {
      CHECK(PacksTheSameAnywhere(matrix, ChooseLayout(matrix, LowBitLayout::kInt8, isa)));
    }
  });
}

TEST_CASE("floats get the same bytes when they are packed in blocks") {
  Random random(4);
  constexpr int64_t kDepth = 261;
  for (const int64_t columns : {3, 150}) {
    const std::vector<float> values = ShortFloats(random, kDepth * columns);
    const MatrixView matrix = {values.data(), kDepth, columns, columns};
    ForEachIsa([&](Isa isa) {
      for (const Storage storage : StoragesFor(isa, columns)) {
        const Owned whole(Context(), matrix, MatrixLayout(kDepth, columns, storage, isa));
        const Scratch<std::byte> blocks({}, whole.layout.bytes());
        const int64_t row = 2 * random.Between(1, kDepth / 2), column = random.Between(1, columns - 1);
        for (const IndexRange rows : {IndexRange{row, kDepth}, {0, row}}) {
          for (const IndexRange part : {IndexRange{column, columns}, {0, column}}) {
            CHECK(PackBlock({}, Block(matrix, rows, part), {0, rows.begin, part.begin}, whole.layout, blocks.data()));
          }
        }
        CHECK(std::equal(whole.data, whole.data + whole.layout.panels.bytes(), blocks.data()));
      }
    });
  }
}

TEST_CASE("columns and rows are read back from every format of floats") {
  Random random(2);
  constexpr int64_t kDepth = 261;
  for (const int64_t columns : {3, 70}) {
    const std::vector<float> values = ShortFloats(random, kDepth * columns);
    ForEachIsa([&](Isa isa) {
      for (const Storage storage : StoragesFor(isa, columns)) {
        const Owned packed(Context(), MatrixView{values.data(), kDepth, columns, 1, kDepth},
                           MatrixLayout(kDepth, columns, storage, isa));
        std::vector<float> read(values.size());
        for (int64_t column = 0; column < columns; ++column) ReadColumn(packed, column, &read[column * kDepth]);
        CHECK(read == values);
        std::vector<float> own(columns);
        for (int64_t row = 0; row < kDepth; ++row) {
          ReadRow(packed, row, own.data());
          for (int64_t column = 0; column < columns; ++column) read[column * kDepth + row] -= own[column];
        }
        CHECK(read == std::vector<float>(values.size()));
      }
    });
  }
}

TEST_CASE("groups of rows get the same bits from a stack of matrices as from each matrix alone") {
  Random random(3);
  constexpr int64_t kMatrices = 4, kRows = 300, kDepth = 64, kColumns = 75, kBlock = 32, kSize = kDepth * kColumns;
  const RowGroup groups[] = {{2, {0, 1}}, {0, {1, 1}}, {3, {1, 280}}, {2, {280, 287}}, {1, {290, 300}}};
  const std::vector<float> a = random.Floats(kRows * kDepth), bias = random.Floats(kMatrices * kColumns);
  const std::vector<float> weights = ShortFloats(random, kMatrices * kSize);
  const std::vector<uint8_t> codes = RandomCodes(random, kMatrices * kSize / 2);
  ForEachSetting([&](const Context& context, Isa isa) {
    // pack(first, count) packs some of the matrices.
    const auto check = [&](auto pack) {
      std::vector<float> c(kRows * kColumns), expected = c;
      Gemm(context, {a.data(), kRows, kDepth, kDepth}, pack(0, kMatrices), c.data(), kColumns, {.bias = bias.data()},
           {}, groups);
      for (const auto& [matrix, rows] : groups) {
        Gemm(context, {&a[rows.begin * kDepth], rows.size(), kDepth, kDepth}, pack(matrix, 1),
             &expected[rows.begin * kColumns], kColumns, {.bias = &bias[matrix * kColumns]});
      }
      CHECK(c == expected);
    };
    for (const Storage storage : StoragesFor(isa, kColumns)) {
      check([&](int64_t first, int64_t count) {
        std::vector<MatrixView> views;
        for (int64_t i = first; i < first + count; ++i)
          views.push_back({&weights[i * kSize], kDepth, kColumns, kColumns});
        return Owned(context, views, MatrixLayout(kDepth, kColumns, storage, isa, count));
      });
    }
    for (const auto inputs : {LowBitLayout::kFloats, LowBitLayout::kInt8}) {
      check([&](int64_t first, int64_t count) {
        const BlockCodes stack = {
            kDepth,  kColumns, 4,    kBlock, &codes[first * kSize / 2], &weights[first * kSize / kBlock],
            nullptr, nullptr,  count};
        return Owned(context, stack, ChooseLayout(stack, inputs, isa));
      });
    }
  });
}

}  // namespace
}  // namespace ortolan::testing
