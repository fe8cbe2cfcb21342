#pragma once

// Regular expressions in RE2's syntax, over UTF-8. Nothing backtracks or recurses on the text: a match costs at most
// the length of the text times that of the program.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/threads/context.h"
#include "base/threads/pacer.h"
#include "ops/text/character_set.h"

namespace ortolan {

// A program for Thompson's NFA simulation. It has matched when it runs past its last instruction.
struct Regex {
  enum class Code : uint8_t {
    kRead,  // A character of the set that the argument names.
    kFork,  // Goes on both at the next instruction and as kJump does.
    kJump,  // By as many instructions as the argument says.
    kTextStart,
    kTextEnd,
    kLineStart,
    kLineEnd,
    kWordEdge,
    kNoWordEdge,
  };
  struct Instruction {
    Code code;
    int32_t argument = 0;
  };

  // Throws on a malformed or huge pattern.
  static Regex Compile(std::string_view pattern);

  std::vector<Instruction> program;
  std::vector<CharacterSet> sets;
};

// Runs a Regex, for one thread.
class Matcher {
 public:
  Matcher(const Context& context, const Regex& regex);

  bool MatchesAll(std::string_view text);

  // The longest of the leftmost matches that start at `from` or later, as a part of `text`.
  std::optional<std::string_view> Find(std::string_view text, size_t from) { return Match(text, from, false); }

 private:
  struct Thread {
    int32_t at;
    size_t start;
  };

  std::optional<std::string_view> Match(std::string_view text, size_t from, bool anchored);
  void Follow(Thread thread, std::string_view text, size_t position);

  Pacer pacer_;
  const Regex& regex_;
  std::vector<Thread> current_, next_;  // Each waits to read, and they are in the order of their starts.
  std::vector<int32_t> pending_;
  std::vector<uint64_t> last_visits_;
  uint64_t step_ = 0;
  std::optional<std::string_view> best_;
};

}  // namespace ortolan
