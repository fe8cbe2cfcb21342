#include "kernels/gemm/gemm.h"

#include <algorithm>

#include "base/integer.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/gemm/operands.h"
#include "kernels/gemm/small_product.h"
#include "kernels/operations.h"

namespace ortolan {
namespace {

// Whether a product is too small for threads and fits one block, so that the driver would only add its planning. 2^17
// multiply-adds take about 4,000 cycles with AVX-512.
bool IsTiny(const MatrixView& a, int64_t columns) {
  constexpr int64_t kMostMultiplyAdds = 1 << 17;
  const auto fits = [](int64_t side) { return side > 0 && side <= kLeastBlockDepth; };
  return HasDenseRows(a) && fits(a.rows) && fits(a.columns) && fits(columns) &&
         a.rows * a.columns * columns <= kMostMultiplyAdds;
}

// `b_stride` is ignored if `b` is packed in panels.
void MultiplyTiny(const MicroKernel& kernel, const MatrixView& a, const void* b, int64_t b_stride, bool packed,
                  int64_t columns, float* c, int64_t c_stride, const Epilogue& epilogue, Isa isa) {
  const int64_t a_stride = a.rows > 1 ? a.row_stride * kFloatBytes : 0;
  MultiplyPanels(kernel, {a.rows, columns, a.columns, {a.data, a_stride}, {b, b_stride}, c, c_stride, epilogue},
                 packed);
  FinishEpilogue(epilogue, c, a.rows, columns, c_stride, isa);
}

// Whether `b` is so narrow and deep that vectors should run along the depth. That adds in another order, so the choice
// must depend on the sizes of `b` alone.
bool SuitsDotProducts(const MatrixView& b) { return b.rows >= 128 && b.columns <= 2; }

// A micro-kernel that takes each result as one dot product, whose error does not grow with the depth. `a` is copied
// unless its rows are dense, and then enough rows at a time to use whole cache lines of its columns.
MicroKernel DotProductKernel(const MatrixView& a, int64_t columns) {
  const BlockKernel multiply = [](const BlockProduct& block) {
    const auto& [scale, bias, residual, activation, chain, operand, first_column] = block.epilogue;
    const auto& math = *static_cast<const VectorMath*>(block.parameters);
    for (int64_t row = 0; row < block.rows; ++row) {
      const float* x = static_cast<const float*>(block.a.data) + row * block.a.stride / kFloatBytes;
      for (int64_t column = 0, at = row * block.c_stride; column < block.columns; ++column, ++at) {
        float value =
            scale * math.dot(x, static_cast<const float*>(block.b.data) + column * block.b.stride, block.depth);
        if (bias != nullptr) value += bias[column];
        if (residual != nullptr) value += residual[at];
        if (activation.op == ScalarOp::kClip) value = std::min(std::max(value, activation.alpha), activation.beta);
        static_cast<float*>(block.c)[at] = value;
      }
    }
  };
  return {.multiply = multiply,
          .tile_rows = HasDenseRows(a) ? 1 : kMostLanes,
          .tile_columns = ThinKernels::kMostColumns,
          .vector_columns = ThinKernels::kMostColumns,
          .splits_depth = false,
          .cycles_per_value = 0.25 * static_cast<double>(columns),
          .rows_per_load = 0};
}

// Whether the columns of `a` are dense, and would fill vectors better than the rows of `b` do. There must be no
// epilogue, since the transposed product would add its terms in another order.
bool SuitsTransposing(const MatrixView& a, const MatrixView& b, const Epilogue& epilogue) {
  const bool plain = epilogue.scale == 1 && epilogue.bias == nullptr && epilogue.residual == nullptr &&
                     epilogue.activation.op == ScalarOp::kIdentity;
  return plain && a.row_stride == 1 && !HasDenseRows(a) && a.rows >= 2 * kMostLanes && b.columns <= kMostLanes / 2;
}

// Computes the transposed result from the transposed operands, and copies it into place.
void MultiplyTransposed(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
                        std::span<const BatchOffsets> batch, Isa isa) {
  const int64_t results = a.rows * b.columns;
  const Scratch<float> sums(context, CheckedMultiply(std::ssize(batch), results));
  const Scratch<BatchOffsets> swapped(context, std::ssize(batch));
  for (int64_t i = 0; i < std::ssize(batch); ++i) swapped.data()[i] = {batch[i].b, batch[i].a, i * results};
  Gemm(context, Transposed(b), Transposed(a), sums.data(), a.rows, {swapped.data(), batch.size()}, {}, isa);
  const auto copy = Kernels<FloatKernels>(isa).copy;
  context.ParallelFor(std::ssize(batch), 2 * static_cast<double>(results), [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      copy({sums.data() + i * results, a.rows, b.columns, 1, a.rows}, c + batch[i].c, c_stride);
    }
  });
}

// Whether there are so many rows that several tasks would each pack `b`, and a whole copy of it is affordable.
bool RepaysPackingOnce(const MatrixView& a, const MatrixView& b) {
  constexpr int64_t kFewestRows = 192, kMostWeights = (64 << 20) / kFloatBytes;
  return a.rows >= kFewestRows && !FitsLevel1(b) && b.rows <= kMostWeights / b.columns;
}

}  // namespace

void Gemm(const Context& context, const MatrixView& a, const PackedMatrix& b, float* c, int64_t c_stride,
          const Epilogue& epilogue, const Panels& next, std::span<const RowGroup> groups) {
  const MatrixLayout& layout = b.layout;
  const MicroKernel& kernel = layout.kernel();
  const bool in_panels = layout.storage == Storage::kFloat32;
  const bool tiny = (in_panels || layout.storage == Storage::kColumns) && groups.empty() && IsTiny(a, layout.columns());
  context.Note(tiny ? "tiny GEMM" : layout.name(), Operations(a.rows, a.columns, layout.columns()));
  if (tiny) {
    return MultiplyTiny(kernel, a, b.data, layout.depth, in_panels, layout.columns(), c, c_stride, epilogue,
                        layout.isa);
  }
  const PackedRight right(b, groups.empty() ? a.rows : a.rows / std::ssize(groups));
  Multiply(context, PackedGemmProblem{kernel, nullptr, layout.isa, a, right, c, c_stride, epilogue, next, groups});
}

void Gemm(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, const Epilogue& epilogue, Isa isa) {
  if (batch.empty() || a.rows == 0 || b.columns == 0) return;
  const double operations = Operations(batch.size(), a.rows, a.columns, b.columns);
  const auto& kernels = Kernels<FloatKernels>(isa);
  const auto multiply = [&](const MicroKernel& kernel, const RightOperand& right, const void* parameters = nullptr) {
    const auto offsets = [&](int64_t product) { return ResultOffsets{batch[product].c}; };
    const StridedLeft<float> left(a, batch, kernels.copy);
    Multiply(context,
             GemmProblem{kernel, isa, a.rows, left, right, c, c_stride, offsets, epilogue, nullptr, {}, parameters});
  };
  if (SuitsDotProducts(b)) {
    context.Note("dot products", operations);
    return multiply(DotProductKernel(a, b.columns), ThinRight(b, batch, isa), &Kernels<VectorMath>(isa));
  }
  if (SuitsTransposing(a, b, epilogue)) return MultiplyTransposed(context, a, b, c, c_stride, batch, isa);

  const bool whole_vectors = b.column_stride == 1 && b.columns % kMostLanes == 0;
  if (whole_vectors && batch.size() == 1 && batch[0].a == 0 && batch[0].c == 0 && IsTiny(a, b.columns)) {
    context.Note("tiny GEMM", operations);
    return MultiplyTiny(kernels.float32, a, b.data + batch[0].b, b.row_stride, false, b.columns, c, c_stride, epilogue,
                        isa);
  }
  context.Note("GEMM", operations);
  if (batch.size() == 1 && RepaysPackingOnce(a, b)) {
    const MatrixLayout layout(b.rows, b.columns, Storage::kFloat32, isa);
    const Scratch<std::byte> packed(context, layout.bytes());
    Pack(context, MatrixView{b.data + batch[0].b, b.rows, b.columns, b.row_stride, b.column_stride}, layout,
         packed.data());
    return multiply(kernels.float32, RightOperand({layout.panels, packed.data()}));
  }
  const BlockKernel transposed = a.rows <= FloatKernels::kMostTransposingRows ? kernels.multiply_transposed : nullptr;
  multiply(kernels.float32, StridedRight<float>(b, batch, a.rows, kernels.float32, kernels.copy, transposed));
}

void Gemm(const Context& context, const DoubleMatrixView& a, const DoubleMatrixView& b, double* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, bool adds, Isa isa) {
  context.Note("float64 GEMM", Operations(batch.size(), a.rows, a.columns, b.columns));
  const auto& [kernel, copy] = Kernels<DoubleKernels>(isa);
  const auto offsets = [&](int64_t product) { return ResultOffsets{batch[product].c}; };
  Multiply(context, GemmProblem{.kernel = kernel,
                                .isa = isa,
                                .rows = a.rows,
                                .a = StridedLeft<double>(a, batch, copy),
                                .b = StridedRight<double>(b, batch, a.rows, kernel, copy),
                                .c = c,
                                .c_stride = c_stride,
                                .offsets = offsets,
                                .result_bytes = sizeof(double),
                                .accumulates = adds});
}

}  // namespace ortolan
