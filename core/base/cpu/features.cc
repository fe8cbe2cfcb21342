#include "base/cpu/features.h"

#include <bit>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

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
#elif defined(__aarch64__)
  add(Isa::kNeon, true);
  add(Isa::kNeonDot, os::HasArmDotProduct());
#endif
  return found & kBuiltIsa;
}

// A value of ORTOLAN_ISA.
struct NamedIsa {
  std::string_view name;
  Isa needs, allows = needs;
};

constexpr NamedIsa kNamedIsas[] = {{"baseline", Isa::kBaseline},
                                   {"avx2", Isa::kAvx2},
                                   {"avx512", Isa::kAvx512},
                                   {"avx512vnni", Isa::kAvx512Vnni, Isa::kAvx512Bf16},
                                   {"neon", Isa::kNeon, Isa::kNeonDot}};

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
