#include "base/dot_product.h"

#include "base/os.h"

namespace ortolan {

Isa IsaForBytes(Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::kAvx512 && !__builtin_cpu_supports("avx512vnni") ? Isa::kAvx2 : isa;
#else
  return isa == Isa::kNeon && !os::HasArmDotProduct() ? Isa::kBaseline : isa;
#endif
}

}  // namespace ortolan
