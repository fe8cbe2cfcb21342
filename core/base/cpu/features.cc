#include "base/cpu/features.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <bit>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

#if defined(__x86_64__)
// Not every compiler's __builtin_cpu_supports knows these two.
bool HasAvxVnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || eax < 1) return false;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return (eax & 1 << 4) != 0;
}

// Only for a system that has enabled XGETBV, as any with AVX has.
bool HasAmx() {
  constexpr unsigned kBf16TileAndInt8 = 1 << 22 | 1 << 24 | 1 << 25, kTileState = 3 << 17;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  if ((edx & kBf16TileAndInt8) != kBf16TileAndInt8) return false;
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  return (eax & kTileState) == kTileState;
}
#endif

Isa DetectFeatures() {
  Isa found = Isa::kBaseline;
  // Only the feature's own bit is set, so that Has() fails if the processor lacks one that it builds on.
  [[maybe_unused]] const auto add = [&](Isa feature, bool present) {
    if (present) found = found | static_cast<Isa>(std::bit_floor(static_cast<uint32_t>(feature)));
  };
#if defined(__x86_64__)
  // These also check that the operating system saves the wider registers.
  __builtin_cpu_init();
  add(Isa::kAvx2, __builtin_cpu_supports("x86-64-v3"));
  add(Isa::kAvx512, __builtin_cpu_supports("x86-64-v4"));
  add(Isa::kAvx512Vnni, __builtin_cpu_supports("avx512vnni"));
  add(Isa::kAvx512Bf16, __builtin_cpu_supports("avx512bf16"));
  add(Isa::kAvx512Vbmi, __builtin_cpu_supports("avx512vbmi"));
  add(Isa::kAvxVnni, HasAvxVnni());
  add(Isa::kAmx, Has(found, Isa::kAvx512) && HasAmx());
#elif defined(__aarch64__)
  add(Isa::kNeon, true);
  add(Isa::kNeonDot, os::HasArmDotProduct());
  add(Isa::kNeonI8mm, os::HasArmInt8Matrices());
#endif
  return found & kBuiltIsa;
}

// A value of ORTOLAN_ISA.
struct NamedIsa {
  std::string_view name;
  Isa needs, allows = needs;
};

constexpr Isa kBeforeAmx = Isa::kAvx512Bf16 | Isa::kAvx512Vbmi | Isa::kAvxVnni;
constexpr NamedIsa kNamedIsas[] = {{"baseline", Isa::kBaseline},
                                   {"avx2", Isa::kAvx2},
                                   {"avxvnni", Isa::kAvxVnni},
                                   {"avx512", Isa::kAvx512},
                                   {"avx512vnni", Isa::kAvx512Vnni, kBeforeAmx},
                                   {"amx", Isa::kAmx, kBeforeAmx | Isa::kAmx},
                                   {"neon", Isa::kNeon},
                                   {"neondot", Isa::kNeonDot},
                                   {"neoni8mm", Isa::kNeonI8mm}};

Isa CapByEnvironment(Isa isa) {
  const std::string cap = os::Variable("ORTOLAN_ISA");
  if (cap.empty()) return isa;
  std::vector<std::string_view> names;
  for (const NamedIsa& named : kNamedIsas) {
    if (named.name == cap) return isa & named.allows;
    names.push_back(named.name);
  }
  Fail(ErrorCode::kInvalidArgument, "ORTOLAN_ISA is {}, which is none of {}", Quoted{cap}, names);
}

}  // namespace

Isa ActiveIsa() {
  static const Isa kActive = CapByEnvironment(DetectFeatures());
  return kActive;
}

std::vector<Isa> SupportedIsas() {
  const Isa found = DetectFeatures();
  std::vector<Isa> isas;
  for (const NamedIsa& named : kNamedIsas) {
    if (Has(found, named.needs)) isas.push_back(found & named.allows);
  }
  return isas;
}

std::string_view Name(Isa isa) {
  std::string_view name;
  for (const NamedIsa& named : kNamedIsas) {
    if (Has(isa, named.needs)) name = named.name;
  }
  return name;
}

}  // namespace ortolan
