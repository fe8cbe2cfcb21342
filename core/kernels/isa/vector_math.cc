#include "kernels/vector_math.h"

#include "kernels/simd/vec.h"

namespace ortolan {

template <>
const VectorMath& CompiledFor<VectorMath, ORTOLAN_ISA::kIsa>() {
  static constexpr VectorMath kFamily = {};
  return kFamily;
}

}  // namespace ortolan
