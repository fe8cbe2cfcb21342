#include <algorithm>
#include <utility>

#include "ops/text/regex.h"
#include "ops/text/regex_reader.h"

namespace ortolan {
namespace {

using Code = Regex::Code;
// Jumps are relative, so a piece of a program means the same wherever it is copied to.
using Piece = std::vector<Regex::Instruction>;

constexpr int32_t kMostInstructions = 200'000, kMostRepeats = 1000, kMostNesting = 100, kUnbounded = -1;

int32_t Size(const Piece& piece) { return static_cast<int32_t>(piece.size()); }

// Only the extent of a match is needed, so groups capture nothing and lazy repeats are the same as greedy ones.
class Compiler {
 public:
  explicit Compiler(std::string_view pattern) : reader_(pattern) {}

  Regex Compile() && {
    Piece program = Alternatives({}, 0);
    if (!reader_.rest().empty()) reader_.Fault("has a ) without a (");
    return {std::move(program), std::move(sets_)};
  }

 private:
  struct Flags {
    bool any_case = false, multiline = false, dot_takes_newline = false;
  };
  struct Repeat {
    int32_t least, most;
  };

  void Append(Piece& piece, const Piece& more) const {
    if (Size(piece) + Size(more) > kMostInstructions) reader_.Fault("is too large");
    piece.insert(piece.end(), more.begin(), more.end());
  }

  Piece Read(CharacterSet set) {
    if (sets_.size() == kMostInstructions) reader_.Fault("is too large");
    sets_.push_back(std::move(set));
    return {{Code::kRead, static_cast<int32_t>(sets_.size()) - 1}};
  }

  Piece Alternatives(Flags flags, int nesting) {
    if (nesting > kMostNesting) reader_.Fault("nests too deeply");
    Piece piece;
    std::vector<int32_t> exits;
    while (true) {
      const Piece branch = Sequence(flags, nesting);
      const bool more = reader_.Take("|");
      if (more) piece.push_back({Code::kFork, Size(branch) + 2});
      Append(piece, branch);
      if (!more) break;
      exits.push_back(Size(piece));
      piece.push_back({Code::kJump});
    }
    for (const int32_t exit : exits) piece[exit].argument = Size(piece) - exit;
    return piece;
  }

  Piece Sequence(Flags& flags, int nesting) {
    Piece piece;
    while (!reader_.rest().empty() && !reader_.rest().starts_with('|') && !reader_.rest().starts_with(')')) {
      if (TakeRepeat()) reader_.Fault("has a repeat with nothing to repeat");
      std::optional<Piece> atom;
      if (reader_.Take("\\Q")) {
        while (!reader_.rest().empty() && !reader_.Take("\\E")) {
          if (atom) Append(piece, *atom);
          atom = Read(reader_.TakeLiteral(flags.any_case));
        }
      } else {
        atom = reader_.Take("(") ? Group(flags, nesting) : Atom(flags);
      }
      if (!atom) continue;
      const std::optional<Repeat> repeat = TakeRepeat();
      Append(piece, repeat ? Repeated(*atom, *repeat) : *atom);
    }
    return piece;
  }

  Piece Atom(const Flags& flags) {
    const std::pair<std::string_view, Code> assertions[] = {
        {"^", flags.multiline ? Code::kLineStart : Code::kTextStart},
        {"$", flags.multiline ? Code::kLineEnd : Code::kTextEnd},
        {"\\A", Code::kTextStart},
        {"\\z", Code::kTextEnd},
        {"\\b", Code::kWordEdge},
        {"\\B", Code::kNoWordEdge}};
    for (const auto& [spelling, code] : assertions) {
      if (reader_.Take(spelling)) return {{code}};
    }
    if (!reader_.Take(".")) return Read(reader_.TakeSet(flags.any_case));
    return Read(CharacterSet({{0, flags.dot_takes_newline ? U'\n' : U'\n' - 1}, {U'\n' + 1, kLastCodePoint}}));
  }

  // Gives nothing for a group that only sets flags, which then hold to the end of the group around it.
  std::optional<Piece> Group(Flags& outer, int nesting) {
    Flags flags = outer;
    if (reader_.Take("?P<") || reader_.Take("?<")) {
      const size_t end = reader_.rest().find_first_of(">=!)");
      if (end == 0 || end == std::string_view::npos || reader_.rest()[end] != '>') RefuseGroup();
      reader_.Rewind(reader_.rest().substr(end + 1));
    } else if (reader_.Take("?")) {
      for (bool on = true; !reader_.Take(":");) {
        if (reader_.Take(")")) {
          outer = flags;
          return std::nullopt;
        }
        if (reader_.Take("i")) {
          flags.any_case = on;
        } else if (reader_.Take("m")) {
          flags.multiline = on;
        } else if (reader_.Take("s")) {
          flags.dot_takes_newline = on;
        } else if (on && reader_.Take("-")) {
          on = false;
        } else if (!reader_.Take("U")) {
          RefuseGroup();
        }
      }
    }
    Piece piece = Alternatives(flags, nesting + 1);
    if (!reader_.Take(")")) reader_.Fault("lacks a )");
    return piece;
  }

  [[noreturn]] void RefuseGroup() const { reader_.Fault("has a kind of group that RE2's syntax lacks"); }

  std::optional<Repeat> TakeRepeat() {
    const std::optional<Repeat> repeat = reader_.Take("*")   ? Repeat{0, kUnbounded}
                                         : reader_.Take("+") ? Repeat{1, kUnbounded}
                                         : reader_.Take("?") ? Repeat{0, 1}
                                                             : TakeCounts();
    if (repeat) reader_.Take("?");
    return repeat;
  }

  // A brace that does not begin a repeat count is a literal.
  std::optional<Repeat> TakeCounts() {
    const std::string_view start = reader_.rest();
    const std::optional<char32_t> least = reader_.Take("{") ? reader_.TakeNumber(10, 1, 9) : std::nullopt;
    const std::optional<char32_t> most = least && reader_.Take(",") ? reader_.TakeNumber(10, 1, 9) : least;
    if (!least || !reader_.Take("}")) {
      reader_.Rewind(start);
      return std::nullopt;
    }
    if (most.value_or(*least) < *least) reader_.Fault("has counts that run backwards");
    if (most.value_or(*least) > kMostRepeats) reader_.Fault("repeats more than 1000 times");
    return Repeat{static_cast<int32_t>(*least), most ? static_cast<int32_t>(*most) : kUnbounded};
  }

  Piece Repeated(const Piece& atom, Repeat repeat) {
    const int32_t size = Size(atom), copies = repeat.most == kUnbounded ? std::max(repeat.least, 1) : repeat.most;
    // Copies count even if a later {0} drops them, which bounds the time as well as the size.
    if ((copied_ += std::max(copies - 1, 0) * (size + 1)) > kMostInstructions) reader_.Fault("is too large");
    Piece piece;
    for (int32_t copy = 0; copy < copies; ++copy) {
      if (copy >= repeat.least) piece.push_back({Code::kFork, (copies - copy) * (size + 1)});
      Append(piece, atom);
    }
    if (repeat.most != kUnbounded) return piece;
    if (repeat.least == 0) ++piece[0].argument;
    piece.push_back({Code::kFork, -size});
    return piece;
  }

  PatternReader reader_;
  std::vector<CharacterSet> sets_;
  int64_t copied_ = 0;
};

}  // namespace

Regex Regex::Compile(std::string_view pattern) { return Compiler(pattern).Compile(); }

}  // namespace ortolan
