#include "kernels/gemm/epilogue.h"

#include "kernels/elementwise/vector_math.h"

namespace ortolan {

void FinishEpilogue(const Epilogue& epilogue, float* y, int64_t rows, int64_t columns, int64_t stride, Isa isa) {
  if (const ScalarOp op = epilogue.activation.op; op != ScalarOp::kIdentity && op != ScalarOp::kClip) {
    const bool dense = stride == columns;
    Kernels<VectorMath>(isa).activate_rows(epilogue.activation, y, y, dense ? 1 : rows,
                                           dense ? rows * columns : columns, stride);
  }
  if (epilogue.chain != nullptr) epilogue.chain->Apply(epilogue, y, rows, columns, stride, isa);
}

}  // namespace ortolan
