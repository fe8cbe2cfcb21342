#pragma once

// What the text operators know of Unicode. None of it depends on a locale.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/utf8.h"
#include "ortolan/function_ref.h"

namespace ortolan {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

// Of a text that is not empty. A byte that is not UTF-8 is a character of its own, beyond the last code point.
inline CodePoint FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const CodePoint first = FirstCodePoint(text);
  return first.length > 0 ? first : CodePoint{kLastCodePoint + 1, 1};
}

enum class Case : uint8_t { kLower, kUpper };

// Each letter becomes one letter, whatever stands around it. Bytes that are not UTF-8 stay.
std::string InCase(Case wanted, std::string_view text);

// Pairs each letter with the one that stands for all its cases, where that is another.
struct Folding {
  char32_t letter, folded;
};
std::vector<Folding> Foldings();

// Visits the ranges of a general category such as "Lu", of a group such as "L", or of a script such as "Greek". Says
// whether there is one so named.
bool ForEachRangeOfClass(std::string_view name, FunctionRef<void(char32_t first, char32_t last)> visit);

}  // namespace ortolan
