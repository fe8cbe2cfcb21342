#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ops/text/character_set.h"

namespace ortolan {

// A cursor in a regular expression, which reads the parts that stand for one character.
class PatternReader {
 public:
  explicit PatternReader(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string_view rest() const { return rest_; }
  void Rewind(std::string_view rest) { rest_ = rest; }
  [[noreturn]] void Fault(std::string_view problem) const;

  // These take something off the front, if it is there.
  bool Take(std::string_view prefix);
  std::optional<char32_t> TakeNumber(int base, size_t least_digits, size_t most_digits);

  // A literal, an escape, or a class in brackets.
  CharacterSet TakeSet(bool any_case);
  // One character as it stands.
  CharacterSet TakeLiteral(bool any_case);

 private:
  char32_t TakeCharacter();
  char32_t TakeEscapedCharacter();
  std::optional<CharacterSet> TakeEscapedClass(bool any_case);
  std::optional<CharacterSet> TakePosixClass(bool any_case);
  CharacterSet TakeBrackets(bool any_case);
  CharacterSet MakeSet(CharacterRanges ranges, bool any_case, bool negated = false);

  std::string_view pattern_, rest_;
  std::vector<Folding> foldings_;
  size_t range_count_ = 0;
};

}  // namespace ortolan
