#include "kernels/finish.h"

#include "kernels/vector_math.h"

namespace ortolan {

void ActivateUnlessClamped(const Activation& activation, float* y, int64_t rows, int64_t columns, int64_t stride,
                           Isa isa) {
  if (activation.kind == Activation::kNone || IsClamp(activation)) return;
  const auto activate = Kernels<VectorMath>(isa).activate;
  if (stride == columns) return activate(activation, y, y, rows * columns);
  for (int64_t row = 0; row < rows; ++row) activate(activation, y + row * stride, y + row * stride, columns);
}

}  // namespace ortolan
