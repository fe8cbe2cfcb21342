#pragma once

// Which operators a minimal build has. CMake hands its own left_out.inc only to the .cc files that include this header
// themselves, so no other header may.

#include <algorithm>
#include <concepts>
#include <span>
#include <string_view>

namespace ortolan {

struct Omission {
  std::string_view cause;  // As in "ORTOLAN_ML_OPS=OFF".
  std::string_view names;  // With a space before and after each.

  constexpr bool Covers(std::string_view name) const {
    for (size_t at = names.find(name, 1); at != std::string_view::npos && !name.empty();
         at = names.find(name, at + 1)) {
      if (names[at - 1] == ' ' && names.substr(at + name.size()).starts_with(' ')) return true;
    }
    return false;
  }
};

constexpr Omission kOmissions[] = {
#include "graph/left_out.inc"
    {}};

// Whether any of these operators is built. `if constexpr (IsBuilt("Gather")) ShareTables(graph);` keeps a pass, and the
// operators that it makes, out of a build in which it could find nothing to do.
static constexpr bool IsBuilt(std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [](std::string_view name) {
    return std::ranges::none_of(kOmissions, [&](const Omission& omission) { return omission.Covers(name); });
  });
}

template <std::convertible_to<std::string_view>... Names>
static constexpr bool IsBuilt(const Names&... names) {
  const std::string_view list[] = {names...};
  return IsBuilt(list);
}

// The setting that left this operator out of the build. Empty if it is built, or if Ortolan has none of that name.
std::string_view WhyLeftOut(std::string_view name);

}  // namespace ortolan
