#pragma once

#include <cstddef>

#include "base/memory/allocator.h"

namespace ortolan {

// Starts to load a few objects into the processor's cache, and does not wait for them.
template <class T>
void Prefetch(const T* objects, size_t count = 1) {
  const auto* bytes = reinterpret_cast<const char*>(objects);
  const size_t size = count * sizeof(T);
  for (size_t offset = 0; offset < size; offset += kAlignment) __builtin_prefetch(bytes + offset);
  if (size > 0) __builtin_prefetch(bytes + size - 1);
}

}  // namespace ortolan
