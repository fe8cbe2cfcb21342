#include "ops/linear/einsum_equation.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ortolan {
namespace {

constexpr char kEllipsis = '.';

bool IsLetter(int64_t code) { return (code >= 'A' && code <= 'Z') || (code >= 'a' && code <= 'z'); }

std::string ParseTerm(std::string_view rest, Quoted equation) {
  std::string term;
  while (!rest.empty()) {
    const bool ellipsis = rest.starts_with("...") && term.find(kEllipsis) == std::string::npos;
    Require(ellipsis || IsLetter(rest[0]), "a term of the equation {} must be letters, with at most one \"...\"",
            equation);
    term += rest[0];
    rest.remove_prefix(ellipsis ? 3 : 1);
  }
  return term;
}

Labels Expand(std::string_view term, int64_t ellipsis_rank) {
  Labels labels;
  for (const char letter : term) {
    if (letter != kEllipsis) labels.push_back(letter);
    for (int64_t label = ellipsis_rank; letter == kEllipsis && label-- > 0;) labels.push_back(label);
  }
  return labels;
}

}  // namespace

EinsumEquation::EinsumEquation(std::string_view text) {
  const Quoted quoted{text};
  std::string compact(text);
  std::erase(compact, ' ');
  const size_t arrow = compact.find("->");
  const std::string_view left = std::string_view(compact).substr(0, arrow);
  std::array<int64_t, kLabelCount> uses{};
  for (size_t begin = 0, end = 0; begin <= left.size(); begin = end + 1) {
    end = std::min(left.size(), left.find(',', begin));
    inputs_.push_back(ParseTerm(left.substr(begin, end - begin), quoted));
    for (const char letter : inputs_.back()) ++uses[letter];
  }
  if (arrow == std::string::npos) {
    output_ = kEllipsis;
    for (char letter = 'A'; letter <= 'z'; ++letter) output_.append(uses[letter] == 1 ? 1 : 0, letter);
    return;
  }
  output_ = ParseTerm(std::string_view(compact).substr(arrow + 2), quoted);
  for (const char letter : output_) {
    Require(letter == kEllipsis || std::exchange(uses[letter], 0) > 0,
            "the result of the equation {} names {} twice, or no operand has it", quoted, Quoted{{&letter, 1}});
  }
}

Labels EinsumEquation::Input(size_t operand, int64_t rank) const {
  const std::string& term = inputs_[operand];
  const int64_t letters = std::ranges::count_if(term, IsLetter);
  Require(rank <= kMaxRank && (letters == std::ssize(term) ? rank == letters : rank >= letters),
          "the equation names {} axes of operand {}, which has {}", letters, operand, rank);
  return Expand(term, rank - letters);
}

Labels EinsumEquation::Output(const std::vector<Labels>& inputs) const {
  int64_t ellipsis_rank = 0;
  for (const Labels& labels : inputs) {
    ellipsis_rank = std::max<int64_t>(ellipsis_rank, std::ssize(labels) - std::ranges::count_if(labels, IsLetter));
  }
  return Expand(output_, ellipsis_rank);
}

}  // namespace ortolan
