#include "base/keyed_hash.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <vector>

#include "kernels/support.h"

namespace ortolan {
namespace {

TEST_CASE("a keyed hash tells apart every length of zeros, and a one in any place") {
  const KeyedHash hash;
  REQUIRE(hash.has_key());
  std::vector<std::byte> bytes(70'000);  // Three levels.
  std::set<Digest> digests;
  size_t count = 0;
  for (size_t at = 0; at < bytes.size(); at += at < 2100 || at > 69'900 ? 1 : 97, count += 2) {
    digests.insert(hash.Of(std::span(bytes).first(at)));
    bytes[at] = std::byte{1};
    digests.insert(hash.Of(bytes));
    bytes[at] = {};
  }
  CHECK(digests.size() == count);
}

TEST_CASE("a keyed hash depends on its key, and not on the threads or the address") {
  std::vector<std::byte> bytes(3'000'001);
  std::ranges::generate(bytes, [n = 0U]() mutable { return static_cast<std::byte>((n += 0x9E3779B9) >> 24); });
  const std::vector rest(bytes.begin() + 1, bytes.end());
  const KeyedHash hash;
  CHECK((hash.Of(rest) == hash.Of(std::span(bytes).subspan(1), testing::WithThreads(3))));
  CHECK((hash.Of(rest) != KeyedHash().Of(rest)));
}

}  // namespace
}  // namespace ortolan
