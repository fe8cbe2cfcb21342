#include "kernels/gemm/gemm.h"

#include <algorithm>
#include <utility>

#include "base/integer.h"
#include "base/memory/lasting_heap.h"
#include "kernels/elementwise/half_kernels.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/gemm/driver.h"
#include "kernels/gemm/small_product.h"
#include "kernels/operations.h"

namespace ortolan {
namespace {

bool HasDenseRows(const MatrixView& matrix) { return matrix.column_stride == 1 || matrix.columns <= 1; }

// A view may repeat its elements more often than an integer can count.
double Bytes(const MatrixView& matrix) {
  return static_cast<double>(matrix.rows) * static_cast<double>(matrix.columns) * kFloatBytes;
}

bool FitsLevel1(const MatrixView& matrix) { return 2 * Bytes(matrix) <= static_cast<double>(CoreCaches().level1); }

// Read in place if its rows are dense, and otherwise copied a block at a time.
class LeftMatrix final : public LeftOperand {
 public:
  LeftMatrix(const MatrixView& matrix, std::span<const BatchOffsets> batch, const PanelKernels& kernels)
      : matrix_(matrix), batch_(batch), kernels_(kernels) {}

  int64_t RunDepth() const override { return matrix_.columns; }

  int64_t ScratchBytes(int64_t rows, int64_t depth) const override {
    return HasDenseRows(matrix_) ? 0 : rows * ScratchStride(depth) * kFloatBytes;
  }

  LeftRows Fetch(int64_t product, IndexRange rows, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    MatrixView block = Block(matrix_, rows, depth);
    block.data += batch_[product].a;
    if (HasDenseRows(matrix_)) return {block.data, block.row_stride};
    auto* copy = reinterpret_cast<float*>(scratch);
    const int64_t stride = ScratchStride(depth.size());
    kernels_.pack(block, copy, stride);
    return {copy, stride};
  }

 private:
  const MatrixView& matrix_;
  std::span<const BatchOffsets> batch_;
  const PanelKernels& kernels_;
};

// Dense rows, rounded to pairs a block at a time.
class PairingMatrix final : public LeftOperand {
 public:
  PairingMatrix(const MatrixView& matrix, Isa isa) : matrix_(matrix), kernels_(Kernels<HalfKernels>(isa)) {}

  int64_t RunDepth() const override { return CeilDivide(matrix_.columns, 2); }
  int64_t ScratchBytes(int64_t rows, int64_t depth) const override { return rows * Stride(depth) * kFloatBytes; }

  LeftRows Fetch(int64_t /*product*/, IndexRange rows, IndexRange depth, std::byte* scratch) const override {
    auto* pairs = reinterpret_cast<float*>(scratch);
    const int64_t stride = Stride(depth.size());
    kernels_.pair_columns(Block(matrix_, rows, {2 * depth.begin, std::min(2 * depth.end, matrix_.columns)}), pairs,
                          stride);
    return {pairs, stride};
  }

 private:
  static int64_t Stride(int64_t depth) { return RoundUp(depth, PanelKernels::kMostLanes); }

  const MatrixView& matrix_;
  const HalfKernels& kernels_;
};

// Packed a block at a time, unless it is compact already or used too few times to repay that.
class RightMatrix final : public RightOperand {
 public:
  RightMatrix(const MatrixView& matrix, std::span<const BatchOffsets> batch, int64_t uses, Isa isa)
      : matrix_(matrix),
        batch_(batch),
        layout_(matrix.columns, isa),
        compact_(matrix.row_stride == matrix.columns && (layout_.panels() == 1 || FitsLevel1(matrix))),
        in_place_(matrix.column_stride == 1 &&
                  (compact_ || uses <= 2 * PanelKernels::kTileRows || IsShallowAndWide(matrix.rows, matrix.columns))),
        transposed_(!in_place_ && matrix.row_stride == 1 && uses <= PanelKernels::kMostTransposingRows) {}

  const PanelLayout& Layout() const override { return layout_; }

  bool Streams() const override { return in_place_ && !compact_; }

  int64_t ScratchBytes(int64_t depth) const override {
    return transposed_ || InPlace(layout_.Columns(layout_.panels() - 1)) ? 0
                                                                         : (depth + 1) * layout_.width() * kFloatBytes;
  }

  Panel Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    const IndexRange columns = layout_.Columns(panel);
    MatrixView block = Block(matrix_, depth, columns);
    block.data += batch_[product].b;
    if (transposed_) return {.data = block.data, .stride = block.column_stride, .transposed = true};
    if (InPlace(columns)) return {block.data, block.row_stride};
    auto* copy = reinterpret_cast<float*>(scratch);
    layout_.kernels().pack(block, copy, block.columns);
    std::fill_n(copy + block.rows * block.columns, layout_.kernels().lanes, 0.0F);
    return {copy, block.columns};
  }

  Upcoming Peek(int64_t /*product*/, int64_t /*panel*/, IndexRange /*depth*/) const override { return {}; }

 private:
  bool InPlace(IndexRange columns) const { return in_place_ && (columns.size() & (layout_.kernels().lanes - 1)) == 0; }

  const MatrixView& matrix_;
  std::span<const BatchOffsets> batch_;
  PanelLayout layout_;
  bool compact_, in_place_, transposed_;
};

// Whether `b` is too thin to fill a panel. Dot products add in an order of their own, so the choice must rest on the
// sizes of `b` alone.
bool SuitsDotProducts(const MatrixView& b) { return b.rows >= 128 && b.columns <= 2; }

// For the result `at` elements into the output.
float Finished(float sum, const Epilogue& epilogue, int64_t at, int64_t column, const VectorMath& math) {
  float value = epilogue.scale * sum;
  if (epilogue.bias != nullptr) value += epilogue.bias[column];
  if (epilogue.residual != nullptr) value += epilogue.residual[at];
  if (epilogue.activation.op != ScalarOp::kIdentity) math.activate(epilogue.activation, &value, &value, 1);
  return value;
}

void MultiplyByDotProducts(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
                           std::span<const BatchOffsets> batch, const Epilogue& epilogue, Isa isa) {
  const auto& math = Kernels<VectorMath>(isa);
  const auto pack = Kernels<PanelKernels>(isa).pack;
  // An operand that does not lie along the depth is copied, and `a` so many rows at a time as fill a cache line.
  const bool copies_a = a.column_stride != 1, copies_b = b.row_stride != 1;
  const int64_t depth = a.columns, band = copies_a ? std::min<int64_t>(a.rows, PanelKernels::kMostLanes) : 1;
  const int64_t bands = CeilDivide(a.rows, band), copied_rows = copies_a ? band : 0;
  const Scratch<float> copies(context, CheckedMultiply(copied_rows + (copies_b ? b.columns : 0), depth),
                              context.threads());
  const double cycles = static_cast<double>(band * b.columns) * (50 + static_cast<double>(depth) / 4);
  context.ParallelFor(std::ssize(batch) * bands, cycles, [&](Chunk chunk) {
    float *a_copy = copies.data(chunk.thread), *b_copy = a_copy + copied_rows * depth;
    const float* copied_b = nullptr;
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const BatchOffsets& offsets = batch[item / bands];
      const int64_t first = item % bands * band;
      MatrixView rows = Block(a, {first, std::min(a.rows, first + band)}, {0, depth}), columns = Transposed(b);
      rows.data += offsets.a;
      columns.data += offsets.b;
      if (copies_a) {
        pack(rows, a_copy, depth);
        rows = {a_copy, rows.rows, depth, depth};
      }
      if (copies_b) {
        if (std::exchange(copied_b, columns.data) != columns.data) pack(columns, b_copy, depth);
        columns = {b_copy, b.columns, depth, depth};
      }
      for (int64_t row = 0; row < rows.rows; ++row) {
        for (int64_t column = 0; column < b.columns; ++column) {
          const int64_t at = offsets.c + (first + row) * c_stride + column;
          const float sum =
              math.dot(rows.data + row * rows.row_stride, columns.data + column * columns.row_stride, depth);
          c[at] = Finished(sum, epilogue, at, column, math);
        }
      }
    }
  });
}

// Whether `a` lies along its columns, which would fill vectors better than the rows of `b` do. An epilogue would come
// at another place in the sums.
bool SuitsTransposing(const MatrixView& a, const MatrixView& b, const Epilogue& epilogue) {
  const bool plain = epilogue.scale == 1 && epilogue.bias == nullptr && epilogue.residual == nullptr &&
                     epilogue.activation.op == ScalarOp::kIdentity;
  return plain && a.row_stride == 1 && !HasDenseRows(a) && a.rows >= 32 && b.columns <= 8;
}

// Computes the transposed result from the transposed operands.
void MultiplyTransposed(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
                        std::span<const BatchOffsets> batch, Isa isa) {
  const int64_t results = a.rows * b.columns;
  const Scratch<float> sums(context, CheckedMultiply(std::ssize(batch), results));
  const Scratch<BatchOffsets> swapped(context, std::ssize(batch));
  for (int64_t i = 0; i < std::ssize(batch); ++i) swapped.data()[i] = {batch[i].b, batch[i].a, i * results};
  Gemm(context, Transposed(b), Transposed(a), sums.data(), a.rows, {swapped.data(), batch.size()}, {}, isa);
  const auto pack = Kernels<PanelKernels>(isa).pack;
  context.ParallelFor(std::ssize(batch), 2 * static_cast<double>(results), [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      pack({sums.data() + i * results, a.rows, b.columns, 1, a.rows}, c + batch[i].c, c_stride);
    }
  });
}

// Whether a product is too small for threads, and for blocks. Planning it would take longer than the arithmetic.
bool IsTiny(const MatrixView& a, int64_t columns) {
  constexpr int64_t kLongestSide = 256, kMostSteps = 1 << 17;
  const auto fits = [](int64_t side) { return side > 0 && side <= kLongestSide; };
  return HasDenseRows(a) && fits(a.rows) && fits(a.columns) && fits(columns) &&
         a.rows * a.columns * columns <= kMostSteps;
}

template <class PanelOf>
void MultiplyTiny(const MatrixView& a, const PanelLayout& layout, PanelOf panel_of, float* c, int64_t c_stride,
                  const Epilogue& epilogue) {
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    const IndexRange columns = layout.Columns(panel);
    layout.kernels().multiply({a.rows, columns.size(), a.columns, LeftRows{a.data, a.row_stride},
                               panel_of(panel, columns), c + columns.begin, c_stride,
                               epilogue.At(columns.begin, columns.begin)});
  }
  ActivateUnlessClamped(epilogue.activation, c, a.rows, layout.columns(), c_stride, layout.isa());
}

void MultiplyBatch(const Context& context, const MatrixView& a, const RightOperand& b, float* c, int64_t c_stride,
                   std::span<const BatchOffsets> batch, const Epilogue& epilogue, const Panels* next = nullptr) {
  Multiply(context, {std::ssize(batch), a.rows, a.columns, LeftMatrix(a, batch, b.Layout().kernels()), b, c, c_stride,
                     [&](int64_t product) { return ResultOffsets{batch[product].c}; }, epilogue, next});
}

const char* KernelFor(Storage storage) {
  switch (storage) {
    case Storage::kFloat16: return "packed GEMM, float16 weights";
    case Storage::kBfloat16: return "packed GEMM, bfloat16 weights";
    case Storage::kBfloat16Pairs: return "packed GEMM in bfloat16";
    default: return "packed GEMM";
  }
}

constexpr int64_t kPackingRows = 128;

void Pack(const Context& context, const MatrixView& b, Panels& panels) {
  const PanelLayout& layout = panels.layout();
  ForEachBlock(context, layout, 1, b.rows, kPackingRows, [&](int64_t /*matrix*/, int64_t panel, IndexRange rows) {
    const MatrixView block = Block(b, rows, layout.Columns(panel));
    if (panels.storage() == Storage::kFloat32) {
      return layout.kernels().pack(block, panels.Row(0, panel, rows.begin), block.columns);
    }
    alignas(kAlignment) float floats[kPackingRows * PanelKernels::kMostColumns];
    layout.kernels().pack(block, floats, block.columns);
    panels.Write(0, panel, rows, floats);
  });
}

// Whether each block of rows would pack `b` for itself, and a copy of it is no great burden.
bool RepaysPackingOnce(const MatrixView& a, const MatrixView& b) {
  constexpr int64_t kFewestRows = 192, kLargestCopy = int64_t{64} << 20;
  return a.rows >= kFewestRows && !FitsLevel1(b) && Bytes(b) <= kLargestCopy;
}

}  // namespace

PackedMatrix::PackedMatrix(const Context& context, const MatrixView& b, Isa isa, Storage storage) {
  const auto panels = std::make_shared<Panels>(1, b.rows, b.columns, isa, storage, Outliving(context));
  Pack(context, b, *panels);
  panels_ = panels;
}

PackedMatrix::PackedMatrix(const Context& context, const uint16_t* halves, int64_t rows, int64_t columns, Isa isa,
                           Storage storage)
    : panels_(std::make_shared<Panels>(1, rows, columns, isa, storage, Outliving(context))) {
  const PanelLayout& layout = panels_->layout();
  ForEachBlock(context, layout, 1, rows, kPackingRows, [&](int64_t /*matrix*/, int64_t panel, IndexRange block) {
    const IndexRange own = layout.Columns(panel);
    for (int64_t row = block.begin; row < block.end; ++row) {
      std::copy_n(halves + row * columns + own.begin, own.size(), panels_->Row<uint16_t>(0, panel, row));
    }
  });
}

int64_t PackedMatrix::rows() const { return panels_->matrix_depth(); }
int64_t PackedMatrix::columns() const { return panels_->layout().columns(); }

void Multiply(const Context& context, const MatrixView& a, const Panels& b, float* c, int64_t c_stride,
              const Epilogue& epilogue, const Panels* next) {
  const BatchOffsets only[1] = {};
  const PackedOperand packed(b, a.rows);
  if (!b.paired()) return MultiplyBatch(context, a, packed, c, c_stride, only, epilogue, next);

  // Tasks that share rows would each round them. But a tall matrix has few such tasks, and its copy would leave the
  // cache.
  const Isa isa = b.layout().isa();
  if (a.column_stride == 1 && a.columns > 0 && a.rows >= 2 * b.layout().columns()) {
    return Multiply(context, {1, a.rows, b.depth(), PairingMatrix(a, isa), packed, c, c_stride,
                              [](int64_t /*product*/) { return ResultOffsets{}; }, epilogue, next});
  }
  MultiplyBatch(context, PairedMatrix(context, a, isa).view(), packed, c, c_stride, only, epilogue, next);
}

void Gemm(const Context& context, const MatrixView& a, const PackedMatrix& b, float* c, int64_t c_stride,
          const Epilogue& epilogue, const Panels* next) {
  const Panels& panels = b.panels();
  const bool tiny = !panels.widened() && !panels.paired() && IsTiny(a, b.columns());
  context.Note(tiny ? "tiny GEMM" : KernelFor(panels.storage()),
               Operations(a.rows, a.columns, panels.layout().columns()));
  if (tiny) {
    const auto packed = [&](int64_t panel, IndexRange /*columns*/) { return panels.From(0, panel, 0); };
    return MultiplyTiny(a, panels.layout(), packed, c, c_stride, epilogue);
  }
  Multiply(context, a, panels, c, c_stride, epilogue, next);
}

void Gemm(const Context& context, const MatrixView& a, const MatrixView& b, float* c, int64_t c_stride,
          std::span<const BatchOffsets> batch, const Epilogue& epilogue, Isa isa) {
  if (batch.empty() || a.rows == 0 || b.columns == 0) return;
  const double operations = Operations(batch.size(), a.rows, a.columns, b.columns);
  if (SuitsDotProducts(b)) {
    context.Note("dot products", operations);
    return MultiplyByDotProducts(context, a, b, c, c_stride, batch, epilogue, isa);
  }
  if (SuitsTransposing(a, b, epilogue)) return MultiplyTransposed(context, a, b, c, c_stride, batch, isa);
  const bool whole_vectors = b.column_stride == 1 && b.columns % PanelKernels::kMostLanes == 0;
  if (whole_vectors && batch.size() == 1 && batch[0].a == 0 && batch[0].c == 0 && IsTiny(a, b.columns)) {
    context.Note("tiny GEMM", operations);
    const auto in_place = [&](int64_t /*panel*/, IndexRange columns) {
      return Panel{b.data + batch[0].b + columns.begin, b.row_stride};
    };
    return MultiplyTiny(a, PanelLayout(b.columns, isa), in_place, c, c_stride, epilogue);
  }
  context.Note("GEMM", operations);
  if (batch.size() == 1 && RepaysPackingOnce(a, b)) {
    Panels panels(1, b.rows, b.columns, isa, Storage::kFloat32, context);
    Pack(context, {b.data + batch[0].b, b.rows, b.columns, b.row_stride, b.column_stride}, panels);
    return MultiplyBatch(context, a, PackedOperand(panels, a.rows), c, c_stride, batch, epilogue);
  }
  MultiplyBatch(context, a, RightMatrix(b, batch, a.rows, isa), c, c_stride, batch, epilogue);
}

}  // namespace ortolan
