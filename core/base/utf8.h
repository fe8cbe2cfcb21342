#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace ortolan {

struct CodePoint {
  char32_t value = 0;
  size_t length = 0;  // In bytes; 0 where the text is empty or not well-formed UTF-8.
};

CodePoint FirstCodePoint(std::string_view text);
void AppendCodePoint(std::string& out, char32_t value);

}  // namespace ortolan
