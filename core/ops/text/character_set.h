#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/text/unicode.h"

namespace ortolan {

struct CharacterRange {
  char32_t first, last;
};
using CharacterRanges = std::vector<CharacterRange>;

class CharacterSet {
 public:
  // The ranges may overlap, and come in any order.
  explicit CharacterSet(CharacterRanges ranges);

  const CharacterRanges& ranges() const { return ranges_; }
  bool Contains(char32_t character) const {
    return character < 128 ? (ascii_[character / 64] >> character % 64 & 1) != 0 : Search(character);
  }

  CharacterSet Complement() const;
  CharacterSet InAllCases(std::span<const Folding> foldings) const;

 private:
  bool Search(char32_t character) const;

  CharacterRanges ranges_;
  uint64_t ascii_[2] = {};
};

}  // namespace ortolan
