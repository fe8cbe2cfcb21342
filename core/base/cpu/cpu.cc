#include "base/cpu/cpu.h"

#include <algorithm>
#include <array>

#include "base/cpu/avx512.h"
#include "base/error.h"
#include "base/os/os.h"

namespace ortolan {
namespace {

constexpr std::array<std::string_view, 5> kIsaNames = {"baseline", "avx2", "avx512", "avx512vnni", "neon"};

Isa ChooseIsa() {
  std::vector<Isa> choices = SupportedIsas();
  if (const std::string cap = os::Variable("ORTOLAN_ISA"); !cap.empty()) {
    const auto* named = std::ranges::find(kIsaNames, cap);
    Require(named != kIsaNames.end(), "ORTOLAN_ISA is {}, which is none of {}", Quoted{cap}, kIsaNames);
    std::erase_if(choices, [&](Isa isa) { return isa > static_cast<Isa>(named - kIsaNames.begin()); });
  }
  return choices.back();
}

}  // namespace

std::string_view Name(Isa isa) { return kIsaNames[static_cast<size_t>(isa)]; }

std::vector<Isa> SupportedIsas() {
  std::vector<Isa> isas = {Isa::kBaseline};
#if defined(__x86_64__)
  // These levels also check that the system saves the wider registers.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("x86-64-v3")) isas.push_back(Isa::kAvx2);
  if (kAvx512IsBuilt && __builtin_cpu_supports("x86-64-v4")) isas.push_back(Isa::kAvx512);
  if (isas.back() == Isa::kAvx512 && __builtin_cpu_supports("avx512vnni")) isas.push_back(Isa::kAvx512Vnni);
#elif defined(__aarch64__)
  isas.push_back(Isa::kNeon);
#endif
  return isas;
}

Isa ActiveIsa() {
  static const Isa kActive = ChooseIsa();
  return kActive;
}

bool WidensFloat16ForFree([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::kAvx2 && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

Caches CoreCaches() {
  static const Caches kCaches = [] {
    const int64_t level1 = os::CacheSize(1), level2 = os::CacheSize(2);
    return Caches{level1 > 0 ? level1 : 32 << 10, level2 > 0 ? level2 : 512 << 10};
  }();
  return kCaches;
}

}  // namespace ortolan
