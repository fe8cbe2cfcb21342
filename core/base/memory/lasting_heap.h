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

// The allocator for long-lived blocks: weights and arenas. Any thread may use it. Blocks lie side by side on huge
// pages, which are quicker to fill and to stream, but each block costs system calls. Without huge pages it is the same
// as Heap().
Allocator& LastingHeap();

// A context for allocating what outlives the current call. Its memory is LastingHeap() during a load, and Heap() during
// a run.
Context Outliving(const Context& context);

}  // namespace ortolan
