#pragma once

#include "base/memory/allocator.h"
#include "base/threads/context.h"

namespace ortolan {

// AddressSanitizer sees an overrun only where each block comes from malloc.
#if defined(__SANITIZE_ADDRESS__)
inline constexpr bool kAddressSanitizer = true;
#elif defined(__has_feature)
inline constexpr bool kAddressSanitizer = __has_feature(address_sanitizer);
#else
inline constexpr bool kAddressSanitizer = false;
#endif

// For weights and arenas, from any thread. Blocks lie side by side on huge pages, which makes them quicker to fill and
// to stream, but each costs calls to the system. Where there are no such pages, they come from Heap().
Allocator& LastingHeap();

// For making what outlives the call that has `context`: at load that is lasting, and in a run it is on the heap.
Context Outliving(const Context& context);

}  // namespace ortolan
