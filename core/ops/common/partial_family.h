#pragma once

// A minimal build puts this before a family of which it wants only some. For a literal name, these overloads are a
// better match than those of operator.h, and give an unwanted operator a record that refers to none of its code.

#include "graph/built.h"
#include "graph/operator.h"

namespace ortolan {

template <class Op, auto... kArguments, size_t kSize>
static constexpr Operator Define(const char (&name)[kSize], Traits traits = {}) {
  return IsBuilt(name) ? Define<Op, kArguments...>(std::string_view(name), traits) : Operator{name};
}

template <size_t kSize>
static constexpr Operator Decompose(const char (&name)[kSize], bool (*lower)(Patch& patch)) {
  return IsBuilt(name) ? Decompose(std::string_view(name), lower) : Operator{name};
}

}  // namespace ortolan
