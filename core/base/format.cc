#include "base/format.h"

#include <charconv>
#include <cmath>
#include <iterator>

#include "base/utf8.h"

namespace ortolan {

void Print(std::string& out, std::string_view text) { out += text; }

void Print(std::string& out, double number) {
  char digits[32];
  out.append(digits, std::to_chars(digits, std::end(digits), number, std::chars_format::general, 7).ptr);
}

void Print(std::string& out, Quoted quoted) {
  constexpr size_t kLongest = 512;
  constexpr std::string_view kHex = "0123456789abcdef";
  const size_t start = out.size();
  std::string_view rest = quoted.text;
  out += '"';
  while (!rest.empty() && out.size() - start < kLongest) {
    const CodePoint next = FirstCodePoint(rest);
    const bool control = next.value < 0x20 || (next.value >= 0x7F && next.value < 0xA0);
    if (next.length == 0 || control) {
      const auto byte = static_cast<uint8_t>(rest[0]);
      out += {'\\', 'x', kHex[byte >> 4], kHex[byte & 15]};
      rest.remove_prefix(1);
    } else {
      out += rest.substr(0, next.length);
      rest.remove_prefix(next.length);
    }
  }
  out += rest.empty() ? "\"" : "...\"";
}

void Print(std::string& out, ByteCount count) {
  constexpr std::string_view kUnits[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto amount = static_cast<double>(count.bytes);
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  out += Format("{} {}", std::round(amount * 10) / 10, kUnits[unit]);
}

std::string FormatList(std::string_view pattern, std::initializer_list<FormatArgument> arguments) {
  std::string out;
  for (const FormatArgument& argument : arguments) {
    const size_t at = pattern.find("{}");
    if (at == std::string_view::npos) break;
    out += pattern.substr(0, at);
    argument.AppendTo(out);
    pattern.remove_prefix(at + 2);
  }
  return out += pattern;
}

}  // namespace ortolan
