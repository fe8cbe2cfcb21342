#include "kernels/gemm/operands.h"

namespace ortolan {

PackedLeft::PackedLeft(const Context& context, const MatrixView& matrix, const MicroKernel& kernel,
                       const void* parameters, Isa isa, int64_t columns)
    : matrix_(matrix),
      kernel_(kernel),
      parameters_(parameters),
      row_bytes_(CheckedMultiply(CeilDivide(matrix.columns, kernel.depth_group), kernel.left_bytes)) {
  const bool dense = matrix.column_stride == 1;
  if (dense && matrix.columns > 0 && matrix.rows > 2 * columns) return;
  std::byte* whole = whole_.emplace(context, CheckedMultiply(matrix.rows, row_bytes_)).data();
  std::optional<Scratch<float>> copy;
  if (!dense) copy.emplace(context, CheckedMultiply(matrix.rows, matrix.columns));
  context.ParallelFor(matrix.rows, 2 + kernel.pack_cycles * static_cast<double>(matrix.columns), [&](Chunk chunk) {
    MatrixView block = Block(matrix, {chunk.begin, chunk.end}, {0, matrix.columns});
    if (!dense) {
      float* rows = copy->data() + chunk.begin * block.columns;
      Kernels<FloatKernels>(isa).copy(block, rows, block.columns);
      block = {rows, block.rows, block.columns, block.columns};
    }
    kernel.pack_left(parameters, block, whole + chunk.begin * row_bytes_, row_bytes_);
  });
}

int64_t PackedLeft::ScratchBytes(int64_t rows, int64_t depth) const {
  return whole_ ? 0 : rows * RoundUp(depth * kernel_.left_bytes, kAlignment);
}

LeftBlock PackedLeft::Fetch(int64_t /*product*/, IndexRange rows, IndexRange depth, std::byte* scratch) const {
  if (whole_) return {data() + rows.begin * row_bytes_ + depth.begin * kernel_.left_bytes, row_bytes_};
  const int64_t group = kernel_.depth_group, stride = ScratchBytes(1, depth.size());
  const IndexRange values = {depth.begin * group, std::min(depth.end * group, matrix_.columns)};
  kernel_.pack_left(parameters_, Block(matrix_, rows, values), scratch, stride);
  return {scratch, stride};
}

ThinRight::ThinRight(const MatrixView& matrix, std::span<const BatchOffsets> batch, Isa isa)
    : RightOperand({{Kernels<ThinKernels>(isa).float32, std::ssize(batch), matrix.rows, matrix.columns}}),
      matrix_(matrix),
      batch_(batch),
      copy_(Kernels<FloatKernels>(isa).copy) {}

int64_t ThinRight::ScratchBytes(int64_t depth) const {
  return matrix_.row_stride == 1 ? 0 : CheckedMultiply(ScratchStride(depth), matrix_.columns * kFloatBytes);
}

RightBlock ThinRight::Fetch(int64_t product, int64_t /*panel*/, IndexRange depth, std::byte* scratch) const {
  MatrixView block = Block(matrix_, depth, {0, matrix_.columns});
  block.data += batch_[product].b;
  if (block.row_stride == 1) return {block.data, block.column_stride};
  copy_(Transposed(block), reinterpret_cast<float*>(scratch), ScratchStride(depth.size()));
  return {scratch, ScratchStride(depth.size())};
}

void Multiply(const Context& context, const PackedGemmProblem& product) {
  const auto& [kernel, parameters, isa, a, b, c, c_stride, epilogue, next, groups] = product;
  const int64_t columns = b.panels().layout.columns;
  int64_t rows = groups.empty() ? a.rows : 0;
  for (const RowGroup& group : groups) rows = std::max(rows, group.rows.size());
  const auto offsets = [&](int64_t matrix) { return ResultOffsets{.bias = matrix * columns}; };
  const StridedLeft<float> strided(a, {}, Kernels<FloatKernels>(isa).copy);
  std::optional<PackedLeft> packed;
  if (kernel.pack_left != nullptr) packed.emplace(context, a, kernel, parameters, isa, columns);
  const LeftOperand& left = packed ? static_cast<const LeftOperand&>(*packed) : strided;
  Multiply(context, GemmProblem{kernel, isa, rows, left, b, c, c_stride, offsets, epilogue, &next, groups, parameters});
}

}  // namespace ortolan
