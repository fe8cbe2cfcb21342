#pragma once

#include <cstddef>
#include <vector>

#include "base/memory/allocator.h"
#include "base/memory/memory_guard.h"
#include "base/os/os.h"

namespace ortolan {

// For large temporaries, which malloc might keep after they are freed. These go straight back to the system.
template <class T>
struct PageAllocator {
  using value_type = T;

  static T* allocate(size_t count) {
    ClaimMemory(count * sizeof(T));
    void* pages = os::MapPages(count * sizeof(T));
    if (pages == nullptr) RefuseBlock(count * sizeof(T));
    return static_cast<T*>(pages);
  }
  static void deallocate(T* items, size_t count) { os::UnmapPages(items, count * sizeof(T)); }
  bool operator==(const PageAllocator&) const = default;
};

template <class T>
using PageVector = std::vector<T, PageAllocator<T>>;

}  // namespace ortolan
