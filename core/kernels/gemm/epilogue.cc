#include "kernels/gemm/epilogue.h"

#include "kernels/elementwise/vector_math.h"

namespace ortolan {

void ActivateUnlessClamped(const ScalarFunction& activation, float* y, int64_t rows, int64_t columns, int64_t stride,
                           Isa isa) {
  if (activation.op == ScalarOp::kIdentity || activation.op == ScalarOp::kClip) return;
  const VectorMath& math = Kernels<VectorMath>(isa);
  if (stride == columns) return math.activate(activation, y, y, rows * columns);
  math.activate_rows(activation, y, y, rows, columns, stride);
}

}  // namespace ortolan
