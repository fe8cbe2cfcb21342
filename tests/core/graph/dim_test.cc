#include "graph/dim.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace ortolan {
namespace {

// An expression, and its value for one choice of the symbols.
struct Sample {
  Dim dim;
  int64_t value;
};

std::optional<Sample> Combine(uint32_t choice, const Sample& a, const Sample& b) {
  switch (choice % 8) {
    case 0: return Sample{a.dim + b.dim, a.value + b.value};
    case 1: return Sample{a.dim - b.dim, a.value - b.value};
    case 2: return Sample{a.dim * b.dim, a.value * b.value};
    case 3: return Sample{Min(a.dim, b.dim), std::min(a.value, b.value)};
    case 4: return Sample{Max(a.dim, b.dim), std::max(a.value, b.value)};
    case 5: return Sample{NonZeroOr(a.dim, b.dim), a.value != 0 ? a.value : b.value};
    case 6:
      if (b.value == 0) return std::nullopt;
      return Sample{FloorDivide(a.dim, b.dim), static_cast<int64_t>(std::floor(1.0 * a.value / b.value))};
    default:
      if (b.value == 0) return std::nullopt;
      return Sample{CeilDivide(a.dim, b.dim), static_cast<int64_t>(std::ceil(1.0 * a.value / b.value))};
  }
}

TEST_CASE("whatever is simplified or proved holds for the symbols' values") {
  uint64_t state = 1;
  const auto next = [&] { return static_cast<uint32_t>((state = state * 6364136223846793005 + 1) >> 33); };
  int evaluated = 0;
  for (int round = 0; round < 400; ++round) {
    const Dims symbols = {Dim::UnknownSize(), Dim::UnknownSize(), Dim::UnknownInteger()};
    const Dims values = {next() % 4, next() % 7, int64_t{next() % 7} - 3};
    const auto number_of = [&](const Dim& symbol) -> std::optional<int64_t> {
      const Dim* found = std::ranges::find(symbols, symbol);
      return found == symbols.end() ? std::nullopt : std::optional(found - symbols.begin());
    };
    std::vector<Sample> pool = {{0, 0}, {1, 1}, {-1, -1}, {2, 2}, {6, 6}};
    for (size_t i = 0; i < symbols.size(); ++i) pool.insert(pool.end(), 2, {symbols[i], values[i].value()});
    for (int step = 0; step < 20; ++step) {
      const Sample a = pool[next() % pool.size()], b = pool[next() % pool.size()];
      if (a.dim == b.dim) CHECK(a.value == b.value);
      if (a.value == b.value) CHECK(MayEqual(a.dim, b.dim));
      if (a.value >= b.value) CHECK(MayBeAtLeast(a.dim, b.dim));
      const std::optional<Sample> result = Combine(next(), a, b);
      if (!result || std::abs(result->value) > 1000) continue;
      if (result->dim.NonNegative()) CHECK(result->value >= 0);
      pool.push_back(*result);
      std::vector<int64_t> code;
      if (!Encode(result->dim, number_of, code)) continue;
      std::span<const int64_t> rest = code;
      CHECK(Decode(rest, values).value() == result->value);
      ++evaluated;
    }
  }
  CHECK(evaluated > 5000);
}

TEST_CASE("sizes that exporters compute come back to what they were") {
  const Dim batch = Dim::UnknownSize(), length = Dim::UnknownSize(), other = Dim::UnknownSize();
  CHECK(FloorDivide(batch * length * 384, batch * length * 32) == 12);
  CHECK(FloorDivide(length * 2 + 3, 2) == length + 1);
  CHECK((batch + 1) * (batch - 1) == batch * batch - 1);
  CHECK(Broadcast(Broadcast(batch, other), batch) == Broadcast(other, batch));
  CHECK(NonZeroOr(batch, Broadcast(other, NonZeroOr(batch, other))) == NonZeroOr(batch, other));
  CHECK(NonZeroOr(batch, batch * 6) == batch);
  CHECK(NonZeroOr(batch * 3, batch) == batch * 3);
  CHECK(Min(length, INT64_MAX) == length);
  CHECK(Max(length, INT64_MIN) == length);
  CHECK(batch != other);
}

TEST_CASE("an expression stays small however long it is built up") {
  Dim dim = Dim::UnknownSize();
  for (int i = 0; i < 10'000; ++i) dim = Max(FloorDivide(dim + 1, 2), dim);
  CHECK(Format("{}", dim).size() < 2000);
  // The symbols that took their place must not read as subtractions.
  CHECK(Format("{}", dim).find("s-") == std::string::npos);
  CHECK(dim.NonNegative());
}

TEST_CASE("impossible arithmetic is an error") {
  CHECK_THROWS_AS(Dim(INT64_MAX) + 1, Error);
  CHECK_THROWS_AS(FloorDivide(INT64_MIN, -1), Error);
  CHECK_THROWS_AS(FloorDivide(Dim::UnknownSize(), 0), Error);
  CHECK_THROWS_AS(Broadcast(Dims{2, 3}, Dims{4}), Error);
}

}  // namespace
}  // namespace ortolan
