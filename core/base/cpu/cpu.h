#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace ortolan {

// The instruction sets that kernels are compiled for. On one architecture, each includes those before it.
enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512, kAvx512Vnni, kNeon };

std::string_view Name(Isa isa);

// Those that this processor runs, slowest first.
std::vector<Isa> SupportedIsas();

// The fastest of them, unless ORTOLAN_ISA names a lower cap. Throws if that names no instruction set.
Isa ActiveIsa();

// Whether float16 is widened in other units than those that multiply, and so costs a product nothing.
bool WidensFloat16ForFree(Isa isa);

// One core's data caches, in bytes.
struct Caches {
  int64_t level1;
  int64_t level2;
};
Caches CoreCaches();

// Tells the processor that this thread is spinning.
inline void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

}  // namespace ortolan
