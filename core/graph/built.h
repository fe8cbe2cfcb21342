#pragma once

// Which operators this build has. See docs/minimal-builds.md.

#include <algorithm>
#include <string_view>

namespace ortolan {

// Lists of operators are strings, with a space between names: "Add MatMul ortolan:Linear".
constexpr bool IsListed(std::string_view name, std::string_view list) {
  for (size_t at = list.find(name); at != std::string_view::npos && !name.empty(); at = list.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

// The operators that one setting of a minimal build leaves out.
struct Omission {
  std::string_view cause;  // As in "ORTOLAN_ML_OPS=OFF".
  std::string_view operators;
};

inline constexpr Omission kOmissions[] = {
#include "graph/left_out.inc"
    {}};

// Whether the list is empty, or has an operator that is not left out.
constexpr bool IsBuilt(std::string_view list) {
  const std::string_view first = list.substr(0, list.find(' '));
  const auto omits = [&](const Omission& omission) { return IsListed(first, omission.operators); };
  return std::ranges::none_of(kOmissions, omits) || (first != list && IsBuilt(list.substr(first.size() + 1)));
}

// What a rule or a pass tells minimal builds about itself, as two lists of operators.
struct Declaration {
  // It does nothing unless the graph has had one of these, so a build without any leaves it out. Empty for always.
  std::string_view matches;
  // It may add these by name, so a build that has it needs them. See Patch.
  std::string_view makes;
};

// The setting that left this operator out of the build. Empty if it is built, or if Ortolan has none of that name.
std::string_view WhyLeftOut(std::string_view name);

}  // namespace ortolan
