#include "ops/text/regex_reader.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"

namespace ortolan {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMostRanges = 1 << 20;

// Each with the two ends of its ranges.
constexpr std::pair<std::string_view, std::string_view> kAsciiClasses[] = {
    {"alnum", "09AZaz"}, {"alpha", "AZaz"}, {"ascii", "\0\x7F"sv}, {"blank", "\t\t  "}, {"cntrl", "\0\x1F\x7F\x7F"sv},
    {"digit", "09"},     {"graph", "!~"},   {"lower", "az"},       {"print", " ~"},     {"punct", "!/:@[`{~"},
    {"space", "\t\r  "}, {"upper", "AZ"},   {"word", "09AZ__az"},  {"xdigit", "09AFaf"}};
constexpr std::pair<char, std::string_view> kPerlClasses[] = {{'d', "09"}, {'s', "\t\n\f\r  "}, {'w', "09AZ__az"}};

CharacterRanges RangesBetween(std::string_view ends) {
  CharacterRanges ranges;
  for (size_t i = 0; i < ends.size(); i += 2) ranges.push_back({char32_t(ends[i]), char32_t(ends[i + 1])});
  return ranges;
}

}  // namespace

void PatternReader::Fault(std::string_view problem) const {
  constexpr size_t kMostShown = 200;
  Refuse("the regular expression {} {}, at byte {}", Quoted{pattern_.substr(0, kMostShown)}, problem,
         pattern_.size() - rest_.size());
}

bool PatternReader::Take(std::string_view prefix) {
  if (!rest_.starts_with(prefix)) return false;
  rest_.remove_prefix(prefix.size());
  return true;
}

std::optional<char32_t> PatternReader::TakeNumber(int base, size_t least_digits, size_t most_digits) {
  uint32_t number = 0;
  const auto [end, error] =
      std::from_chars(rest_.data(), rest_.data() + std::min(most_digits, rest_.size()), number, base);
  const size_t digits = end - rest_.data();
  if (error != std::errc() || digits < least_digits) return std::nullopt;
  rest_.remove_prefix(digits);
  return number;
}

CharacterSet PatternReader::MakeSet(CharacterRanges ranges, bool any_case, bool negated) {
  if ((range_count_ += ranges.size()) > kMostRanges) Fault("is too large");
  CharacterSet set(std::move(ranges));
  if (any_case) {
    if (foldings_.empty()) foldings_ = Foldings();
    set = set.InAllCases(foldings_);
  }
  return negated ? set.Complement() : set;
}

char32_t PatternReader::TakeCharacter() {
  if (rest_.empty()) Fault("ends too soon");
  const CodePoint next = FirstCodePoint(rest_);
  if (next.length == 0) Fault("is not UTF-8");
  rest_.remove_prefix(next.length);
  return next.value;
}

char32_t PatternReader::TakeEscapedCharacter() {
  if (!Take("\\")) return TakeCharacter();
  // A single digit other than 0 would be a back reference, which is not supported.
  if (const auto octal = TakeNumber(8, rest_.starts_with('0') ? 1 : 2, 3)) return *octal;
  if (Take("x")) {
    const bool braced = Take("{");
    const std::optional<char32_t> code = braced ? TakeNumber(16, 1, 8) : TakeNumber(16, 2, 2);
    if (!code || *code > kLastCodePoint || (braced && !Take("}"))) Fault("has a malformed \\x");
    return *code;
  }
  const char32_t escaped = TakeCharacter(), small = escaped | 0x20;
  if (const size_t place = U"afnrtv"sv.find(escaped); place != std::string_view::npos) return U"\a\f\n\r\t\v"[place];
  if (escaped >= 0x80 || (small >= 'a' && small <= 'z') || (escaped >= '0' && escaped <= '9')) {
    Fault("has an escape that RE2's syntax lacks");
  }
  return escaped;
}

std::optional<CharacterSet> PatternReader::TakeEscapedClass(bool any_case) {
  if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
  const auto small = static_cast<char>(rest_[1] | 0x20);
  bool negated = rest_[1] != small;
  for (const auto& [letter, ends] : kPerlClasses) {
    if (small != letter) continue;
    rest_.remove_prefix(2);
    return MakeSet(RangesBetween(ends), any_case, negated);
  }
  if (small != 'p') return std::nullopt;
  rest_.remove_prefix(2);
  const bool braced = Take("{");
  negated ^= braced && Take("^");
  const std::string_view name = rest_.substr(0, braced ? rest_.find('}') : 1);
  CharacterRanges ranges;
  if (name == "Any") {
    ranges = {{0, kLastCodePoint}};
  } else if (!ForEachRangeOfClass(name, [&](char32_t first, char32_t last) { ranges.push_back({first, last}); })) {
    Fault("has a \\p that names no general category, such as L or Nd, and no script, such as Greek");
  }
  rest_.remove_prefix(name.size());
  if (braced && !Take("}")) Fault("lacks a }");
  return MakeSet(std::move(ranges), any_case, negated);
}

std::optional<CharacterSet> PatternReader::TakePosixClass(bool any_case) {
  constexpr size_t kLongest = 16;
  if (!rest_.starts_with("[:") || rest_.substr(2, kLongest).find(":]") == std::string_view::npos) return std::nullopt;
  rest_.remove_prefix(2);
  const bool negated = Take("^");
  for (const auto& [name, ends] : kAsciiClasses) {
    if (Take(std::string(name) + ":]")) return MakeSet(RangesBetween(ends), any_case, negated);
  }
  Fault("names an unknown class");
}

CharacterSet PatternReader::TakeBrackets(bool any_case) {
  const bool negated = Take("^");
  CharacterRanges ranges;
  do {
    if (rest_.empty()) Fault("lacks a ]");
    std::optional<CharacterSet> named = TakePosixClass(any_case);
    if (named || (named = TakeEscapedClass(any_case))) {
      ranges.insert(ranges.end(), named->ranges().begin(), named->ranges().end());
      continue;
    }
    const char32_t first = TakeEscapedCharacter();
    const char32_t last = !rest_.starts_with("-]") && Take("-") ? TakeEscapedCharacter() : first;
    if (last < first) Fault("has a range that runs backwards");
    ranges.push_back({first, last});
  } while (!Take("]"));
  return MakeSet(std::move(ranges), any_case, negated);
}

CharacterSet PatternReader::TakeSet(bool any_case) {
  if (Take("[")) return TakeBrackets(any_case);
  if (std::optional<CharacterSet> named = TakeEscapedClass(any_case)) return std::move(*named);
  const char32_t character = TakeEscapedCharacter();
  return MakeSet({{character, character}}, any_case);
}

CharacterSet PatternReader::TakeLiteral(bool any_case) {
  const char32_t character = TakeCharacter();
  return MakeSet({{character, character}}, any_case);
}

}  // namespace ortolan
