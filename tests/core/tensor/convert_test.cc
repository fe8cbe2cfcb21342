#include "kernels/elementwise/convert.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "kernels/support.h"
#include "tensor/narrow_float.h"

namespace ortolan::testing {
namespace {

using enum DataType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr DataType kSignedNarrowFloats[] = {kFloat16,        kBfloat16,   kFloat8E4M3FN, kFloat8E4M3FNUZ, kFloat8E5M2,
                                            kFloat8E5M2FNUZ, kFloat6E2M3, kFloat6E3M2,   kFloat4E2M1};

double Through(DataType type, double value, Rounding rounding = {}) {
  return DecodeNarrowFloat(type, EncodeNarrowFloat(type, value, rounding));
}

template <class From>
int64_t AsInteger(DataType type, From value) {
  int64_t stored = 0, result = 0;
  Convert(TypeOf<From>(), &value, type, &stored, 1);
  Convert(type, &stored, kInt64, &result, 1);
  return result;
}

TEST_CASE("narrow floats round to the nearest, ties to even") {
  for (const DataType type : kSignedNarrowFloats) {
    CAPTURE(TraitsOf(type).name);
    int wrong = 0;
    for (uint32_t bits = 0; bits + 1 < 1U << (TraitsOf(type).bits - 1); ++bits) {
      const double below = DecodeNarrowFloat(type, bits), above = DecodeNarrowFloat(type, bits + 1);
      if (!std::isfinite(above)) break;
      const double middle = (below + above) / 2;
      wrong += Through(type, -above) != -above || Through(type, middle) != (bits % 2 == 0 ? below : above) ||
               Through(type, std::nextafter(middle, 0)) != below ||
               Through(type, std::nextafter(middle, kInfinity)) != above;
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("8-bit floats overflow as the tables of Cast say") {
  for (const auto& [type, largest] : {std::pair(kFloat8E4M3FN, 448), std::pair(kFloat8E4M3FNUZ, 240),
                                      std::pair(kFloat8E5M2, 57344), std::pair(kFloat8E5M2FNUZ, 57344)}) {
    for (const double beyond : {1e6, kInfinity}) {
      CHECK(Through(type, beyond) == largest);
      CHECK(Through(type, -beyond) == -largest);
      const double loose = Through(type, -beyond, {.saturate = false});
      CHECK((type == kFloat8E5M2 ? loose == -kInfinity : std::isnan(loose)));
    }
    CHECK(std::isnan(Through(type, std::nan(""))));
  }
  CHECK(Through(kFloat16, 65520) == kInfinity);
  CHECK(Through(kFloat4E2M1, kInfinity, {.saturate = false}) == 6);
}

TEST_CASE("powers of two round as asked") {
  CHECK(Through(kFloat8E8M0, 4.1) == 8);
  CHECK(Through(kFloat8E8M0, 4) == 4);
  CHECK(Through(kFloat8E8M0, 7.9, {true, Rounding::kDown}) == 4);
  CHECK(Through(kFloat8E8M0, 5.9, {true, Rounding::kNearest}) == 4);
  CHECK(Through(kFloat8E8M0, 6, {true, Rounding::kNearest}) == 8);
  CHECK(Through(kFloat8E8M0, 0) == 0x1p-127);
  CHECK(Through(kFloat8E8M0, kInfinity) == 0x1p127);
  CHECK(std::isnan(Through(kFloat8E8M0, 0, {false, Rounding::kNearest})));
  CHECK(std::isnan(Through(kFloat8E8M0, kInfinity, {false, Rounding::kNearest})));
}

TEST_CASE("the branch-free 16-bit conversions agree with the general ones") {
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  int wrong = 0;
  for (uint32_t high = 0; high < 0x10000; ++high) {
    wrong += !same(FromFloat16(high), DecodeNarrowFloat(kFloat16, high));
    for (const uint32_t low : {0, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001}) {
      const auto value = std::bit_cast<float>(high << 16 | low);
      wrong += !same(FromFloat16(ToFloat16(value)), Through(kFloat16, value));
      wrong += !same(FromBfloat16(ToBfloat16(value)), Through(kBfloat16, value));
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("every number has a defined integer") {
  CHECK(AsInteger(kInt8, 200) == -56);
  CHECK(AsInteger(kInt4, 9) == -7);
  CHECK(AsInteger(kUint2, -1) == 3);
  CHECK(AsInteger(kInt32, -2.9) == -2);
  CHECK(AsInteger(kInt32, std::nan("")) == 0);
  CHECK(AsInteger(kInt64, 1e30) == INT64_MAX);
  CHECK(AsInteger(kInt64, -kInfinity) == INT64_MIN);
  CHECK(AsInteger(kInt4, -8.4) == -8);
  CHECK(AsInteger(kInt4, -8.5) == 7);  // Rounded and then wrapped, as in onnxruntime.
  CHECK(AsInteger(kInt4, 8.0) == 0);
  CHECK(AsInteger(kBool, std::nan("")) == 1);
}

TEST_CASE("vector conversions give the bits of the portable ones") {
  constexpr DataType kTypes[] = {kFloat32, kFloat16, kBfloat16, kUint8, kInt8, kInt16, kInt32, kInt64, kBool};
  Random random(1);
  for (const Isa isa : SupportedIsas()) {
    for (const DataType from : kTypes) {
      for (const DataType to : kTypes) {
        for (const float range : {300.0F, 1e12F}) {
          const int64_t count = random.Between(0, 70);
          std::vector<int64_t> source(count), actual(count), expected(count);
          Convert(kFloat32, random.Floats(count, -range, range).data(), from, source.data(), count);
          Convert(from, source.data(), to, expected.data(), count);
          ConvertRun(from, source.data(), to, actual.data(), count, {}, isa);
          CHECK_MESSAGE(actual == expected, Format("{} to {} on {}", from, to, Name(isa)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::testing
