#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace ortolan {

// A set of processor features, one bit for each. A named value is a feature's own bit, which is its highest, together
// with the features that it builds on.
enum class Isa : uint32_t {
  kBaseline = 0,
  kAvx2 = 1 << 0,            // x86-64-v3, which includes FMA and F16C.
  kAvx512 = 1 << 1 | kAvx2,  // x86-64-v4.
  kAvx512Vnni = 1 << 2 | kAvx512,
  kAvx512Bf16 = 1 << 3 | kAvx512Vnni,
  kNeon = 1 << 4,
  kNeonDot = 1 << 5 | kNeon,      // The int8 dot product of Armv8.2.
  kNeonI8mm = 1 << 6 | kNeonDot,  // The int8 matrix product of Armv8.6.
  kAvxVnni = 1 << 7 | kAvx2,
  kAvx512Vbmi = 1 << 8 | kAvx512Vnni,  // Permutes of bytes.
  kAmx = 1 << 9 | kAvx512Bf16,         // Tiles, with their int8 and bfloat16 products.
};

constexpr Isa operator|(Isa a, Isa b) { return static_cast<Isa>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b)); }
constexpr Isa operator&(Isa a, Isa b) { return static_cast<Isa>(static_cast<uint32_t>(a) & static_cast<uint32_t>(b)); }

// Whether `isa` includes all of `features`.
constexpr bool Has(Isa isa, Isa features) { return (isa & features) == features; }

// The newest features, unless the compiler lacks them: see cmake/instruction_sets.cmake.
#if defined(ORTOLAN_WITHOUT_NEWEST_ISA)
constexpr bool kBuildsNewestIsa = false;
#else
constexpr bool kBuildsNewestIsa = true;
#endif

// The features that this build has kernels for. A build for size leaves out what came after AVX2.
#if defined(__x86_64__) && defined(ORTOLAN_FOR_SIZE)
constexpr Isa kBuiltIsa = Isa::kAvx2;
#elif defined(__x86_64__)
constexpr Isa kBuiltIsa = Isa::kAvx512Vbmi | (kBuildsNewestIsa ? Isa::kAmx | Isa::kAvxVnni : Isa::kAvx512Bf16);
#elif defined(__aarch64__)
constexpr Isa kBuiltIsa = kBuildsNewestIsa ? Isa::kNeonI8mm : Isa::kNeonDot;
#else
constexpr Isa kBuiltIsa = Isa::kBaseline;
#endif

// The features that kernels use: those of both the processor and the build, less any that the environment variable
// ORTOLAN_ISA rules out. Throws if that variable has an unknown value.
Isa ActiveIsa();

// What ActiveIsa() would be under each value of ORTOLAN_ISA that this processor can run, slowest first.
std::vector<Isa> SupportedIsas();

// The value of ORTOLAN_ISA that describes a set best.
std::string_view Name(Isa isa);

}  // namespace ortolan
