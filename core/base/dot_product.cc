#include "base/dot_product.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ortolan {

Isa IsaForBytes(Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::kAvx512 && !__builtin_cpu_supports("avx512vnni") ? Isa::kAvx2 : isa;
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? isa : Isa::kBaseline;
#elif defined(__APPLE__) || defined(__ARM_FEATURE_DOTPROD)
  return isa;
#else
  return isa == Isa::kNeon ? Isa::kBaseline : isa;
#endif
}

}  // namespace ortolan
