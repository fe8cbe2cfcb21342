#include "kernels/conv/int8_product.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/gemm/amx_kernels.h"
#include "kernels/gemm/int8_overflow.h"

namespace ortolan {
namespace {

Requantization BoundsOf(const ScalarFunction& activation) {
  const bool clamps = activation.op == ScalarOp::kClip;
  return {clamps ? activation.alpha : -INFINITY, clamps ? activation.beta : INFINITY, 0};
}

template <class T>
const T* ArrayAt(const Int8Filter& filter, int64_t offset, bool present = true) {
  return present ? reinterpret_cast<const T*>(filter.data + offset) : nullptr;
}

// Whether an 8-bit result needs more of the real numbers than the registers give.
bool GoesThroughFloats(const Int8Epilogue& epilogue) {
  const Epilogue& real = epilogue.real;
  const bool only_clamps = real.activation.op == ScalarOp::kIdentity || real.activation.op == ScalarOp::kClip;
  return epilogue.output == Int8Epilogue::kInt8 && (!only_clamps || real.residual != nullptr || real.chain != nullptr);
}

// Fills in what makes bytes of the real numbers.
void DescribeRequantization(const Int8Epilogue& epilogue, Int8Output& output) {
  if (GoesThroughFloats(epilogue)) {
    output.rest = {.activation = epilogue.real.activation, .chain = epilogue.real.chain};
    output.own_factor = 1 / epilogue.params.scale;
    output.total = RequantizationOf(epilogue.params);
    return;
  }
  float scale = epilogue.unrounded ? 1 : epilogue.params.scale;
  output.divisor = scale;
  if (!epilogue.unrounded) output.result = RequantizationOf(epilogue.params, epilogue.real.activation);
  if ((output.late_bias = epilogue.late_bias) != nullptr) {
    output.late_scales = epilogue.late_scales;
    output.level_factor = scale / epilogue.biased.params.scale;
    output.bias_divisor = scale = epilogue.biased.params.scale;
    output.biased = RequantizationOf(epilogue.biased.params, epilogue.biased.activation);
  }
  if ((output.residual = epilogue.int8_residual) != nullptr) {
    output.rounds_own = !epilogue.unrounded;
    output.own_factor = scale / epilogue.total.params.scale;
    output.of_residual = DequantizationOf(epilogue.residual_params, epilogue.total.params.scale);
    output.total = RequantizationOf(epilogue.total.params, epilogue.total.activation);
  }
  output.table = epilogue.table;
}

// What must be known about the rows of the input before they are multiplied, and is the same for all panels: their
// sums if the weights have zero points, and their overflows if the kernel checks for those.
class RowStatistics {
 public:
  // Points `parameters` at the results.
  RowStatistics(const Context& context, const LeftOperand& input, const Int8Layout& layout, const int32_t* safe_norms,
                Int8Parameters& parameters) {
    if (layout.has_weight_zeros == 0 && safe_norms == nullptr) return;
    const int64_t rows = parameters.output.matrix_rows, groups = layout.panels.matrices;
    const int64_t bands = CeilDivide(rows, kBandRows), stride = OverflowStride(layout.panels.depth);
    if (layout.has_weight_zeros != 0) {
      parameters.output.row_sums = sums_.emplace(context, CheckedMultiply(groups, rows)).data();
    }
    if (safe_norms != nullptr) {
      parameters.overflows = {counts_.emplace(context, bands).data(),
                              overflows_.emplace(context, CheckedMultiply(bands, stride)).data(), stride};
    }
    const auto sum = Kernels<Int8ElementKernels>(layout.isa).sum;
    const double cycles = 0.5 * static_cast<double>(std::min<int64_t>(rows, kBandRows) * (layout.panels.depth + 16));
    context.ParallelFor(groups * bands, cycles, [&](Chunk chunk) {
      const uint8_t* starts[kBandRows];
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t group = item / bands, band = item % bands;
        const IndexRange pixels = {band * kBandRows, std::min(rows, (band + 1) * kBandRows)};
        const BlockProduct block = {.rows = pixels.size(),
                                    .depth = layout.run_depth(),
                                    .a = input.Fetch(group, pixels, {}, reinterpret_cast<std::byte*>(starts)),
                                    .parameters = &parameters};
        for (int64_t row = 0; sums_ && row < pixels.size(); ++row) {
          uint32_t total = 0;
          for (int64_t run = 0; run < layout.runs; ++run) {
            total += sum(starts[row] + parameters.run_offsets[run], layout.run_inputs());
          }
          sums_->data()[group * rows + pixels.begin + row] = total;
        }
        if (safe_norms == nullptr) continue;
        counts_->data()[band] =
            FindOverflows(Kernels<Int8Kernels>(layout.isa), block, safe_norms, overflows_->data() + band * stride);
      }
    });
  }

 private:
  std::optional<Scratch<uint32_t>> sums_;
  std::optional<Scratch<Int8Overflows::Count>> counts_;
  std::optional<Scratch<uint64_t>> overflows_;
};

// AMX reads the panels of AVX-512 VNNI, so the choice can wait for the run. It pays once most of a tile is filled.
const MicroKernel& KernelFor(const Int8Layout& layout, int64_t rows) {
  const bool fills_tiles = layout.method == Int8Layout::kDense && 2 * rows >= AmxKernels::kTileRows &&
                           layout.run_depth() >= AmxKernels::kTileWords;
  const AmxKernels* amx = fills_tiles ? AmxKernelsFor(layout.isa) : nullptr;
  return amx != nullptr ? amx->int8 : layout.kernel();
}

// The rows of a stack. They are read in place, unless they are signed or end inside one of the kernel's groups.
class StackedRows final : public LeftOperand {
 public:
  StackedRows(const Context& context, int64_t products, const Int8Stack& stack, int64_t padded_depth) : stack_(stack) {
    const auto [data, rows, depth, row_stride, column_stride] = stack.matrix;
    if (!stack.params.is_signed && depth == padded_depth) return;
    uint8_t* copy = copy_.emplace(context, CheckedMultiply(products * rows, padded_depth)).data();
    stack_.matrix = {copy, rows, padded_depth, padded_depth};
    context.ParallelFor(products * rows, 20 + 0.1 * static_cast<double>(depth), [&](Chunk chunk) {
      const BasicMatrixView<uint8_t> matrix = stack.matrix;
      const auto flip = static_cast<uint8_t>(stack.params.lowest());
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        const uint8_t* from = matrix.data + stack.offsets[row / matrix.rows] + row % matrix.rows * matrix.row_stride;
        uint8_t* to = copy + row * padded_depth;
        std::fill(std::transform(from, from + matrix.columns, to, [flip](uint8_t byte) { return byte ^ flip; }),
                  to + padded_depth, 0);
      }
    });
  }

  int64_t ScratchBytes(int64_t rows, int64_t /*depth*/) const override { return rows * kPointerBytes; }

  LeftBlock Fetch(int64_t product, IndexRange rows, IndexRange /*depth*/, std::byte* scratch) const override {
    const BasicMatrixView<uint8_t> matrix = stack_.matrix;
    const uint8_t* first = matrix.data + (copy_ ? product * matrix.rows * matrix.columns : stack_.offsets[product]);
    auto* starts = reinterpret_cast<const uint8_t**>(scratch);
    for (int64_t row = rows.begin; row < rows.end; ++row) *starts++ = first + row * matrix.row_stride;
    return {scratch, kPointerBytes};
  }

 private:
  static constexpr int64_t kPointerBytes = sizeof(uint8_t*);

  Int8Stack stack_;
  std::optional<Scratch<uint8_t>> copy_;
};

int64_t ResultBytes(const Int8Epilogue& epilogue) { return epilogue.output == Int8Epilogue::kInt8 ? 1 : 4; }

}  // namespace

void MultiplyByFilter(const Context& context, const Int8Rows& x, const Int8Filter& filter, Int8Results results, void* y,
                      const Int8Epilogue& epilogue) {
  const Int8Layout& layout = filter.layout;
  const Int8Layout::Sections sections = layout.sections();
  const MicroKernel& kernel = KernelFor(layout, x.count);
  const int64_t columns = layout.panels.columns;
  const bool stacked = results == Int8Results::kStacked, bytes = epilogue.output == Int8Epilogue::kInt8;
  Int8Parameters parameters = {
      .output = {.matrix_rows = x.count,
                 .matrix_columns = columns,
                 .shifts = ArrayAt<uint32_t>(filter, sections.shifts),
                 .totals = ArrayAt<uint32_t>(filter, sections.totals),
                 .weight_zeros = ArrayAt<uint32_t>(filter, sections.weight_zeros, layout.has_weight_zeros != 0),
                 .input_zero = DequantizationOf(x.params).zero,
                 .offsets = epilogue.offsets,
                 .weight_scales = epilogue.weight_scales,
                 .input_scale = x.params.scale * epilogue.real.scale,
                 .divisor = 1,
                 .result = BoundsOf(epilogue.real.activation),
                 .bias_divisor = 1,
                 .results = static_cast<const uint8_t*>(y),
                 .look_up = LookUpKernel(layout.isa),
                 .columns_between_products = stacked ? 0 : columns},
      .run_offsets = x.run_offsets,
      .matrix_vectors = layout.panels.stored_columns / kernel.vector_columns,
      .outliers = {ArrayAt<int64_t>(filter, sections.outlier_starts, layout.outlier_entries > 0),
                   ArrayAt<Int8Outlier>(filter, sections.outlier_entries),
                   ArrayAt<int8_t>(filter, sections.outlier_values)}};
  if (bytes) DescribeRequantization(epilogue, parameters.output);
  const auto* safe_norms = ArrayAt<int32_t>(filter, sections.safe_norms, layout.method == Int8Layout::kChecked);
  const RowStatistics statistics(context, x.operand, layout, safe_norms, parameters);

  const auto& stages = Kernels<Int8OutputKernels>(layout.isa);
  const OutputStage by_output[] = {stages.to_int32, stages.to_float32,
                                   GoesThroughFloats(epilogue) ? stages.through_floats : stages.to_int8};
  // The driver would finish an epilogue on the results, which only floats allow.
  const Epilogue by_driver[] = {{}, epilogue.real, {.bias = epilogue.real.bias, .residual = epilogue.real.residual}};
  const auto offsets = [&](int64_t matrix) {
    return stacked ? ResultOffsets{matrix * x.count * columns} : ResultOffsets{matrix * columns, matrix * columns};
  };
  Multiply(context, GemmProblem{.kernel = kernel,
                                .isa = layout.isa,
                                .rows = x.count,
                                .a = x.operand,
                                .b = RightOperand(PanelsOf(filter)),
                                .c = y,
                                .c_stride = stacked ? columns : layout.outputs(),
                                .offsets = offsets,
                                .epilogue = by_driver[epilogue.output],
                                .parameters = &parameters,
                                .result_bytes = ResultBytes(epilogue),
                                .output_stage = by_output[epilogue.output]});
}

void MultiplyInt8(const Context& context, int64_t products, const Int8Stack& a, const Int8Stack& b,
                  const int32_t* b_zeros, void* y, const Int8Epilogue& epilogue, Isa isa) {
  const int64_t rows = a.matrix.rows, depth = b.matrix.rows, columns = b.matrix.columns, run_offset = 0;
  if (products == 0 || rows == 0 || columns == 0) return;
  // As many matrices are packed at a time as stay in the threads' caches, with the sums that each column has.
  const int64_t matrix_bytes = CheckedMultiply(depth + 16, RoundUp(columns, kMostLanes));
  const int64_t together = std::clamp<int64_t>(CoreCaches().level2 / 2 * context.threads() / matrix_bytes, 1, products);
  const Scratch<int32_t> same_zeros(context, together * columns);
  std::fill_n(same_zeros.data(), together * columns, b.params.zero);
  for (int64_t first = 0; first < products; first += together) {
    const Int8Weights weights = {.data = b.matrix.data,
                                 .is_signed = b.params.is_signed,
                                 .groups = std::min(together, products - first),
                                 .outputs = columns,
                                 .inputs = depth,
                                 .output_stride = b.matrix.column_stride,
                                 .input_stride = b.matrix.row_stride,
                                 .zeros = b_zeros != nullptr ? b_zeros + first * columns : same_zeros.data(),
                                 .group_offsets = b.offsets + first};
    const Int8Layout layout = LayoutForOneUse(weights, isa);
    const Scratch<std::byte> packed(context, layout.bytes());
    Pack(context, weights, layout, packed.data());
    const StackedRows left(context, weights.groups, {a.matrix, a.offsets + first, a.params},
                           layout.panels.depth * layout.kernel().depth_group);
    const int64_t done = first * rows * columns;
    Int8Epilogue rest = epilogue;
    rest.real = epilogue.real.At(done, 0);
    rest.real.scale *= b.params.scale;
    if (rest.int8_residual != nullptr) rest.int8_residual += done;
    MultiplyByFilter(context, {left, &run_offset, rows, a.params}, {layout, packed.data()}, Int8Results::kStacked,
                     static_cast<std::byte*>(y) + done * ResultBytes(epilogue), rest);
  }
}

}  // namespace ortolan
