#include "base/utf8.h"

#include <bit>
#include <cstdint>

namespace ortolan {
namespace {

size_t EncodedLength(char32_t value) { return 1 + (value >= 0x80) + (value >= 0x800) + (value >= 0x10000); }

}  // namespace

CodePoint FirstCodePoint(std::string_view text) {
  if (text.empty()) return {};
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return {};
  char32_t value = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return {};
    value = value << 6 | (byte & 0x3F);
  }
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (surrogate || value > 0x10FFFF || EncodedLength(value) != length) return {};
  return {value, length};
}

void AppendCodePoint(std::string& out, char32_t value) {
  size_t remaining = EncodedLength(value) - 1;
  const char32_t length_bits = remaining == 0 ? 0 : 0xFF80U >> remaining;
  out += static_cast<char>(length_bits | value >> (6 * remaining));
  while (remaining-- > 0) out += static_cast<char>(0x80 | ((value >> (6 * remaining)) & 0x3F));
}

}  // namespace ortolan
