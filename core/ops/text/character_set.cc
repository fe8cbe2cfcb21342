#include "ops/text/character_set.h"

#include <algorithm>

namespace ortolan {

CharacterSet::CharacterSet(CharacterRanges ranges) {
  std::sort(ranges.begin(), ranges.end(), [](CharacterRange a, CharacterRange b) { return a.first < b.first; });
  for (const CharacterRange range : ranges) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
    for (char32_t each = range.first; each <= range.last && each < 128; ++each) ascii_[each / 64] |= 1ULL << each % 64;
  }
}

bool CharacterSet::Search(char32_t character) const {
  const auto range =
      std::partition_point(ranges_.begin(), ranges_.end(), [&](CharacterRange each) { return each.last < character; });
  return range != ranges_.end() && range->first <= character;
}

CharacterSet CharacterSet::Complement() const {
  CharacterRanges gaps;
  char32_t next = 0;
  for (const CharacterRange range : ranges_) {
    if (range.first > next) gaps.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCodePoint) gaps.push_back({next, kLastCodePoint});
  return CharacterSet(std::move(gaps));
}

CharacterSet CharacterSet::InAllCases(std::span<const Folding> foldings) const {
  CharacterRanges ranges = ranges_;
  for (const auto [letter, folded] : foldings) {
    if (Contains(letter)) ranges.push_back({folded, folded});
  }
  const CharacterSet with_folded(ranges);
  for (const auto [letter, folded] : foldings) {
    if (with_folded.Contains(folded)) ranges.push_back({letter, letter});
  }
  return CharacterSet(std::move(ranges));
}

}  // namespace ortolan
