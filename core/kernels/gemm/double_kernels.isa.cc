#include "kernels/gemm/broadcast_kernel.h"
#include "kernels/gemm/float_kernels.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using DoubleVec = double __attribute__((vector_size(sizeof(Vec))));

struct Float64Format {
  using Input = double;
  using Weight = double;
  using Sum = double;

  static Vec Broadcast(const double* from) { return (Vec)(*from - DoubleVec{}); }
  static Vec Read(const double* from) { return Load(reinterpret_cast<const float*>(from)); }
  static Vec Add(Vec a, Vec b) { return (Vec)((DoubleVec)a + (DoubleVec)b); }

  [[gnu::always_inline]] static Vec AddProduct(Vec a, Vec b, Vec sum) {
#if defined(ORTOLAN_NEON)
    return (Vec)vfmaq_f64((DoubleVec)sum, (DoubleVec)a, (DoubleVec)b);
#elif defined(__FMA__)
    if constexpr (Has(kIsa, Isa::kAvx2)) {
      asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
      return sum;
    }
#endif
    return (Vec)((DoubleVec)a * (DoubleVec)b + (DoubleVec)sum);
  }
};

void Copy(const DoubleMatrixView& matrix, double* to, int64_t stride) {
  const auto [from, rows, columns, row_stride, column_stride] = matrix;
  if (column_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      const auto* source = reinterpret_cast<const float*>(from + row * row_stride);
      auto* target = reinterpret_cast<float*>(to + row * stride);
      ForEachPiece(2 * columns, [=](auto piece) { piece.Write(target, piece.Read(source)); });
    }
    return;
  }
  // Column by column, since a matrix whose rows are not dense is usually a transposed one.
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row)
      to[row * stride + column] = from[row * row_stride + column * column_stride];
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const DoubleKernels& CompiledFor<DoubleKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr DoubleKernels kFamily = {BroadcastKernel<Float64Format>::Describe(), Copy};
  return kFamily;
}

}  // namespace ortolan
