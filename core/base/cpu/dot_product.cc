#include "base/cpu/dot_product.h"

#include "base/os/os.h"

namespace ortolan {

Isa IsaForBytes(Isa isa) {
#if defined(__x86_64__)
  return isa;
#else
  return isa == Isa::kNeon && !os::HasArmDotProduct() ? Isa::kBaseline : isa;
#endif
}

}  // namespace ortolan
