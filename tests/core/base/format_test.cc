#include "base/format.h"

#include <cmath>
#include <new>
#include <vector>

#include "base/support.h"
#include "base/utf8.h"

namespace ortolan::testing {
namespace {

TEST_CASE("Format prints numbers, text and lists") {
  CHECK(Format("{} {} {} {}", INT64_MIN, UINT64_MAX, 0.1F, -INFINITY) ==
        "-9223372036854775808 18446744073709551615 0.1 -inf");
  CHECK(Format("{}{}", "a", std::string("b")) == "ab");
  CHECK(Format("{}", std::vector<std::vector<int>>{{1, 2}, {}}) == "[[1, 2], []]");
  CHECK(Format("{}, {}, {}", ByteCount{0}, ByteCount{1536}, ByteCount{UINT64_MAX}) == "0 bytes, 1.5 KiB, 16 EiB");
}

TEST_CASE("Format takes no argument for a pattern, and survives a miscount") {
  CHECK(Format("{} {}", "{}", 1) == "{} 1");
  CHECK(Format("{} {}", 1) == "1 {}");
  CHECK(Format("{}", 1, 2) == "1");
}

TEST_CASE("quoted text is valid UTF-8 of bounded length, without control characters") {
  const auto quoted = [](std::string_view text) { return Format("{}", Quoted{text}); };
  CHECK(quoted("") == R"("")");
  CHECK(quoted("größe 🐦") == R"("größe 🐦")");
  CHECK(quoted({"\0\n\x1b\x7f\xc2\x9b", 6}) == R"("\x00\x0a\x1b\x7f\xc2\x9b")");
  CHECK(quoted("\xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82") ==
        R"("\xc0\x80 \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x82")");
  std::string long_text;
  for (int i = 0; i < 1000; ++i) long_text += "€";
  CHECK(quoted(long_text).size() < 600);
  CHECK(quoted(long_text).ends_with("€...\""));
}

TEST_CASE("code points of every length survive UTF-8") {
  for (const char32_t value : {0x0, 0x7F, 0x80, 0x7FF, 0x800, 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x10FFFF}) {
    std::string text;
    AppendCodePoint(text, value);
    CHECK((FirstCodePoint(text + "x").value == value));
    CHECK(FirstCodePoint(text + "x").length == text.size());
  }
}

TEST_CASE("an error gathers context, but a stop and a caller's own exception do not") {
  const auto within = [](auto exception) {
    return [=] {
      try {
        throw exception;
      } catch (...) {
        RethrowWithContext("node");
      }
    };
  };
  CHECK(FailsWith(ErrorCode::kInvalidGraph, "node: bad", within(Error(ErrorCode::kInvalidGraph, "bad"))));
  CHECK(FailsWith(ErrorCode::kOutOfMemory, "node: out of memory", within(std::bad_alloc())));
  CHECK_THROWS_WITH(within(Error(ErrorCode::kStopped, "stopped"))(), "stopped");
  CHECK_THROWS_AS(within(7)(), int);
}

}  // namespace
}  // namespace ortolan::testing
