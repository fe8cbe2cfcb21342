#pragma once

// When a language model generates a token, its products wait for memory, and between them memory is idle while one
// thread does the small steps. Threads that wait meanwhile use that time to fetch the weights that they will need next.

#include <cstdint>

namespace ortolan {

// Replaces what this thread prefetches while it waits for others. The memory may be freed at any time.
void PrefetchWhenIdle(const void* data, int64_t bytes);

// Prefetches the next few cache lines of that. Returns false if none is left.
bool PrefetchSome();

}  // namespace ortolan
