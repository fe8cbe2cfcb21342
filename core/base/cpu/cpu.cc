#include "base/cpu/cpu.h"

#include "base/os/os.h"

namespace ortolan {

bool WidensFloat16ForFree([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return Has(isa, Isa::kAvx2) && !Has(isa, Isa::kAvx512) && __builtin_cpu_is("amd");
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
