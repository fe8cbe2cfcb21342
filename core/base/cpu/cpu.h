#pragma once

#include <cstdint>

#include "base/cpu/features.h"

namespace ortolan {

// Whether the processor converts float16 in other execution units than those that multiply. A product can then read
// float16 weights at no cost.
bool WidensFloat16ForFree(Isa isa);

// The sizes of one core's data caches, in bytes.
struct Caches {
  int64_t level1;
  int64_t level2;
};
Caches CoreCaches();

// Tells the processor that this thread is in a spin-wait loop.
inline void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace ortolan
