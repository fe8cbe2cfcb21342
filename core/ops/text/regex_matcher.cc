#include <utility>

#include "ops/text/regex.h"

namespace ortolan {
namespace {

using Code = Regex::Code;

bool IsWordByte(std::string_view text, size_t position) {
  if (position >= text.size()) return false;
  const char byte = text[position], small = static_cast<char>(byte | 0x20);
  return (small >= 'a' && small <= 'z') || (byte >= '0' && byte <= '9') || byte == '_';
}

bool Holds(Code assertion, std::string_view text, size_t position) {
  switch (assertion) {
    case Code::kTextStart: return position == 0;
    case Code::kTextEnd: return position == text.size();
    case Code::kLineStart: return position == 0 || text[position - 1] == '\n';
    case Code::kLineEnd: return position == text.size() || text[position] == '\n';
    default: return (IsWordByte(text, position - 1) != IsWordByte(text, position)) == (assertion == Code::kWordEdge);
  }
}

}  // namespace

Matcher::Matcher(const Context& context, const Regex& regex)
    : pacer_(context), regex_(regex), last_visits_(regex.program.size() + 1) {}

bool Matcher::MatchesAll(std::string_view text) {
  const std::optional<std::string_view> match = Match(text, 0, true);
  return match && match->size() == text.size();
}

// Follows jumps and forks to each instruction that reads a character. One already reached in this step is skipped.
void Matcher::Follow(Thread thread, std::string_view text, size_t position) {
  for (int32_t at = thread.at;; at = pending_.back(), pending_.pop_back()) {
    while (std::exchange(last_visits_[at], step_) != step_) {
      if (at == std::ssize(regex_.program)) {
        best_ = text.substr(thread.start, position - thread.start);
        break;
      }
      const auto [code, argument] = regex_.program[at];
      if (code == Code::kRead) {
        next_.push_back({at, thread.start});
        break;
      }
      if (code == Code::kFork) pending_.push_back(at + 1);
      const bool jumps = code == Code::kFork || code == Code::kJump;
      if (!jumps && !Holds(code, text, position)) break;
      at += jumps ? argument : 1;
    }
    if (pending_.empty()) return;
  }
}

std::optional<std::string_view> Matcher::Match(std::string_view text, size_t from, bool anchored) {
  best_.reset();
  next_.clear();
  ++step_;
  for (size_t position = from;;) {
    const bool may_start = !best_ && (!anchored || position == from);
    if (may_start) Follow({0, position}, text, position);
    if (position == text.size() || (next_.empty() && (anchored || best_))) return best_;
    const CodePoint character = FirstCharacter(text.substr(position));
    position += character.length;
    current_.swap(next_);
    next_.clear();
    ++step_;
    pacer_.Spend(20 + std::ssize(regex_.program));
    for (const Thread thread : current_) {
      if (best_ && text.data() + thread.start > best_->data()) break;
      if (regex_.sets[regex_.program[thread.at].argument].Contains(character.value)) {
        Follow({thread.at + 1, thread.start}, text, position);
      }
    }
  }
}

}  // namespace ortolan
