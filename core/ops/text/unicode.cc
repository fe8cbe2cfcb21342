#include "ops/text/unicode.h"

#include <algorithm>
#include <span>

namespace ortolan {
namespace {

struct CaseRun {
  char32_t first, last, stride;
  int32_t shift;
};

#include "ops/text/unicode_tables.inc"

std::span<const CaseRun> RunsTo(Case wanted) {
  return wanted == Case::kLower ? std::span<const CaseRun>(kLowerRuns) : kUpperRuns;
}

char32_t InCase(Case wanted, char32_t letter) {
  const std::span<const CaseRun> runs = RunsTo(wanted);
  const auto run =
      std::partition_point(runs.begin(), runs.end(), [&](const CaseRun& each) { return each.last < letter; });
  const bool changes = run != runs.end() && letter >= run->first && (letter - run->first) % run->stride == 0;
  return changes ? letter + run->shift : letter;
}

}  // namespace

std::string InCase(Case wanted, std::string_view text) {
  if (std::all_of(text.begin(), text.end(), [](uint8_t byte) { return byte < 0x80; })) {
    std::string result(text);
    const char first = wanted == Case::kLower ? 'A' : 'a';
    for (char& byte : result) byte = static_cast<char>(byte >= first && byte < first + 26 ? byte ^ 0x20 : byte);
    return result;
  }
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const CodePoint next = FirstCharacter(text);
    if (next.value > kLastCodePoint) {
      result += text[0];
    } else {
      AppendCodePoint(result, InCase(wanted, next.value));
    }
    text.remove_prefix(next.length);
  }
  return result;
}

std::vector<Folding> Foldings() {
  // These two are cases of I and i in Turkish alone.
  constexpr char32_t kDottedCapitalI = 0x130, kDotlessSmallI = 0x131;
  std::vector<Folding> foldings;
  for (const Case each : {Case::kLower, Case::kUpper}) {
    for (const CaseRun& run : RunsTo(each)) {
      for (char32_t letter = run.first; letter <= run.last; letter += run.stride) {
        const char32_t folded = InCase(Case::kLower, InCase(Case::kUpper, letter));
        if (folded != letter && letter != kDottedCapitalI && letter != kDotlessSmallI)
          foldings.push_back({letter, folded});
      }
    }
  }
  return foldings;
}

bool ForEachRangeOfClass(std::string_view name, FunctionRef<void(char32_t, char32_t)> visit) {
  // A run is 256 times its length, plus the number of its name.
  const auto visit_runs = [&](std::span<const uint32_t> runs, std::span<const std::string_view> names, size_t letters) {
    bool found = false;
    char32_t first = 0;
    for (const uint32_t run : runs) {
      if (names[run % 256].substr(0, letters) == name) {
        visit(first, first + run / 256 - 1);
        found = true;
      }
      first += run / 256;
    }
    return found;
  };
  return !name.empty() && (visit_runs(kCategoryRuns, kCategoryNames, name.size()) ||
                           visit_runs(kScriptRuns, kScriptNames, std::string_view::npos));
}

}  // namespace ortolan
