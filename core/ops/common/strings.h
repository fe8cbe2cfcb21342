#pragma once

#include <string>
#include <string_view>

#include "base/memory/memory_guard.h"
#include "base/threads/context.h"

namespace ortolan {

// A tensor's size does not bound the length of its strings, so making a long one checks the memory limit and for a
// stop.
inline void ReserveString(const Context& context, std::string& text, size_t size) {
  constexpr size_t kLong = 256;
  if (size > kLong) context.CheckStop();
  if (size <= text.capacity()) return;
  ClaimMemory(size);
  text.reserve(size);
}

inline void AssignString(const Context& context, std::string& to, std::string_view from) {
  ReserveString(context, to, from.size());
  to = from;
}

}  // namespace ortolan
