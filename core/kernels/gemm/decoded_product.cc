#include "kernels/gemm/decoded_product.h"

#include "kernels/gemm/operands.h"
#include "kernels/operations.h"

namespace ortolan {
namespace {

class DecodedRight final : public RightOperand {
 public:
  DecodedRight(const CodedMatrix& matrix, const FloatKernels& kernels)
      : RightOperand({{kernels.float32, 1, matrix.depth, matrix.columns}}), matrix_(matrix), copy_(kernels.copy) {}

  int64_t ScratchBytes(int64_t depth) const override {
    return (matrix_.by_columns ? 2 : 1) * Half(depth) * kFloatBytes;
  }

  RightBlock Fetch(int64_t /*product*/, int64_t panel, IndexRange depth, std::byte* scratch) const override {
    const IndexRange columns = panels().layout.Columns(panel);
    const int64_t width = columns.size(), stride = ScratchStride(depth.size());
    auto* block = reinterpret_cast<float*>(scratch);
    if (matrix_.by_columns) {
      float* lines = block + Half(depth.size());
      for (int64_t i = 0; i < width; ++i) matrix_.decode(columns.begin + i, depth, lines + i * stride);
      copy_({lines, depth.size(), width, 1, stride}, block, width);
    } else {
      for (int64_t i = 0; i < depth.size(); ++i) matrix_.decode(depth.begin + i, columns, block + i * width);
    }
    std::fill_n(block + depth.size() * width, kMostLanes, 0.0F);
    return {block, width};
  }

 private:
  // The floats of a block, either way round, and of the vector that the kernel may read beyond it.
  int64_t Half(int64_t depth) const { return ScratchStride(depth) * panels().layout.width + kMostLanes; }

  const CodedMatrix& matrix_;
  MatrixCopier<float> copy_;
};

}  // namespace

void Gemm(const Context& context, const MatrixView& a, const CodedMatrix& b, float* c, Isa isa) {
  context.Note("GEMM on decoded blocks", Operations(a.rows, b.depth, b.columns));
  const auto& kernels = Kernels<FloatKernels>(isa);
  MicroKernel kernel = kernels.float32;
  // Decoding takes about a cycle for each weight.
  kernel.rows_per_load = kernel.vector_columns / kernel.cycles_per_value;
  Multiply(context, PackedGemmProblem{kernel, nullptr, isa, a, DecodedRight(b, kernels), c, b.columns, {}, {}, {}});
}

}  // namespace ortolan
