#include "kernels/conv/int8_convolution.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/driver.h"
#include "kernels/gemm/int8_overflow.h"

namespace ortolan {
namespace {

Requantization BoundsOf(const ScalarFunction& activation) {
  const bool clamps = activation.op == ScalarOp::kClip;
  return {clamps ? activation.alpha : -INFINITY, clamps ? activation.beta : INFINITY, 0};
}

Requantization RequantizationOf(const QuantParams& params, const ScalarFunction& activation) {
  const Requantization real = BoundsOf(activation);
  const auto low = static_cast<float>(params.lowest() - params.zero), high = low + 255;
  return {std::clamp(real.low / params.scale, low, high), std::clamp(real.high / params.scale, low, high), params.zero};
}

// The left-hand side: uint8 images with their padding written out, past whose end kernels may read a little. It uses
// the caller's images where those will do, and otherwise a copy. A row is a pointer to the start of an output's window.
class PaddedInput final : public LeftOperand {
 public:
  PaddedInput(const Context& context, const Int8Images& x, const Window& window, const Int8Layout& filter)
      : window_(window), filter_(filter), data_(x.data) {
    bool copies = x.params.is_signed || filter.ReadsBeyondRuns();
    for (int i = 0; i < Window::kAxes; ++i) copies |= window.axes[i].pad_before != 0 || Reach(i) > window.axes[i].input;
    steps_[Window::kAxes] = filter.inputs();
    for (int i = Window::kAxes; i-- > 0;) {
      steps_[i] = CheckedMultiply(steps_[i + 1], copies ? Reach(i) : window.axes[i].input);
    }
    if (!copies) return;
    const int64_t bytes = CheckedMultiply(x.count, steps_[0]);
    uint8_t* copy = copy_.emplace(context, CheckedAdd(bytes, kAlignment)).data();
    std::fill_n(copy + bytes, kAlignment, 0);
    context.ParallelFor(bytes / steps_[2], 50 + 0.1 * static_cast<double>(steps_[2]), [&](Chunk chunk) {
      for (int64_t line = chunk.begin; line < chunk.end; ++line) CopyLine(x, line, copy + line * steps_[2]);
    });
    data_ = copy;
  }

  int64_t ScratchBytes(int64_t rows, int64_t /*depth*/) const override { return rows * kPointerBytes; }

  LeftBlock Fetch(int64_t group, IndexRange pixels, IndexRange /*depth*/, std::byte* scratch) const override {
    const auto& [depth, height, width] = window_.axes;
    auto* starts = reinterpret_cast<const uint8_t**>(scratch);
    const int64_t pixel_step = width.stride * steps_[3];
    OutputLine line(window_, pixels.begin / width.output);
    for (int64_t left = pixels.size(), first = pixels.begin % width.output; left > 0;
         first = 0, line.Advance(window_)) {
      const uint8_t* start = data_ + group * filter_.group_inputs + line.image * steps_[0] +
                             line.depth * depth.stride * steps_[1] + line.height * height.stride * steps_[2];
      const int64_t end = std::min(width.output, first + left);
      for (int64_t column = first; column < end; ++column) *starts++ = start + column * pixel_step;
      left -= end - first;
    }
    return {.data = scratch, .stride = kPointerBytes, .runs = filter_.runs};
  }

  // Where a tap lies, from the start of its window.
  int64_t FindTap(int64_t tap) const {
    int64_t offset = 0;
    for (int i = Window::kAxes; i-- > 0; tap /= window_.axes[i].kernel) {
      offset += tap % window_.axes[i].kernel * window_.axes[i].dilation * steps_[i + 1];
    }
    return offset;
  }

 private:
  static constexpr int64_t kPointerBytes = sizeof(uint8_t*);

  // How many positions the windows cover, padding included.
  int64_t Reach(int index) const {
    const WindowAxis& axis = window_.axes[index];
    return Position(axis, axis.output - 1, axis.kernel - 1) + axis.pad_before + 1;
  }

  void CopyLine(const Int8Images& x, int64_t line, uint8_t* __restrict to) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t plane = line / Reach(1), z = plane % Reach(0) - depth.pad_before,
                  y = line % Reach(1) - height.pad_before;
    const int64_t channels = steps_[3], columns = std::min(width.input, Reach(2) - width.pad_before);
    const int64_t count = IsOnImage(depth, z) && IsOnImage(height, y) ? std::max<int64_t>(0, columns) * channels : 0;
    const int64_t before = count > 0 ? width.pad_before * channels : 0;
    const auto zero = static_cast<uint8_t>(x.params.zero - x.params.lowest());
    std::fill_n(to, before, zero);
    std::fill(to + before + count, to + steps_[2], zero);
    if (count == 0) return;
    const uint8_t* from = x.data + ((plane / Reach(0) * depth.input + z) * height.input + y) * width.input * channels;
    const uint8_t flip = x.params.is_signed ? 128 : 0;
    for (int64_t i = 0; i < count; ++i) to[before + i] = from[i] ^ flip;
  }

  const Window& window_;
  const Int8Layout& filter_;
  const uint8_t* data_;
  int64_t steps_[Window::kAxes + 1];  // Between images, planes, lines and pixels.
  std::optional<Scratch<uint8_t>> copy_;
};

template <class T>
const T* ArrayAt(const Int8Filter& filter, int64_t offset, bool present = true) {
  return present ? reinterpret_cast<const T*>(filter.data + offset) : nullptr;
}

Int8Output OutputOf(const QuantParams& x, const Int8Filter& filter, const Int8Layout::Sections& sections, int64_t rows,
                    const Int8Epilogue& epilogue) {
  const bool requantizes = epilogue.output == Int8Epilogue::kInt8;
  const QuantParams &residual = epilogue.residual_params, &total = epilogue.total_params;
  const ScalarFunction& activation = epilogue.real.activation;
  return {.matrix_rows = rows,
          .matrix_columns = filter.layout.panels.columns,
          .shifts = ArrayAt<uint32_t>(filter, sections.shifts),
          .totals = ArrayAt<uint32_t>(filter, sections.totals),
          .weight_zeros = ArrayAt<uint32_t>(filter, sections.weight_zeros, filter.layout.has_weight_zeros != 0),
          .input_zero = static_cast<uint32_t>(x.zero - x.lowest()),
          .offsets = epilogue.offsets,
          .weight_scales = epilogue.weight_scales,
          .input_scale = x.scale * epilogue.real.scale,
          .divisor = requantizes ? epilogue.params.scale : 1,
          .result = requantizes ? RequantizationOf(epilogue.params, activation) : BoundsOf(activation),
          .residual = epilogue.int8_residual,
          .own_factor = epilogue.params.scale / total.scale,
          .residual_factor = residual.scale / total.scale,
          .residual_flip = static_cast<uint32_t>(-residual.lowest()),
          .residual_zero = static_cast<uint32_t>(residual.zero - residual.lowest()),
          .total = RequantizationOf(total, epilogue.total_activation)};
}

// What must be known about the rows of the input before they are multiplied, and is the same for all panels: their
// sums if the weights have zero points, and their overflows if the kernel checks for those.
class RowStatistics {
 public:
  // Points `parameters` at the results.
  RowStatistics(const Context& context, const PaddedInput& input, const Int8Layout& layout, const int32_t* safe_norms,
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
    const double cycles = 0.5 * static_cast<double>(std::min<int64_t>(rows, kBandRows) * layout.panels.depth);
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
          sums_->data()[group * rows + pixels.begin + row] = SumOfRow(starts[row], layout, parameters.run_offsets);
        }
        if (safe_norms == nullptr) continue;
        counts_->data()[band] =
            FindOverflows(Kernels<Int8Kernels>(layout.isa), block, safe_norms, overflows_->data() + band * stride);
      }
    });
  }

 private:
  static uint32_t SumOfRow(const uint8_t* start, const Int8Layout& layout, const int64_t* run_offsets) {
    uint32_t sum = 0;
    for (int64_t run = 0; run < layout.runs; ++run) {
      for (const uint8_t value : std::span(start + run_offsets[run], layout.run_inputs())) sum += value;
    }
    return sum;
  }

  std::optional<Scratch<uint32_t>> sums_;
  std::optional<Scratch<Int8Overflows::Count>> counts_;
  std::optional<Scratch<uint64_t>> overflows_;
};

}  // namespace

void ConvolveInt8(const Context& context, const Int8Images& x, const Window& given, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue) {
  const Window window = WithoutOverflow(given);
  const int64_t rows = x.count * Volume(window, &WindowAxis::output);
  if (rows == 0) return;
  const Int8Layout& layout = filter.layout;
  const Int8Layout::Sections sections = layout.sections();
  const MicroKernel& kernel = layout.kernel();
  const PaddedInput input(context, x, window, layout);
  const Scratch<int64_t> run_offsets(context, layout.runs);
  for (int64_t run = 0; run < layout.runs; ++run) run_offsets.data()[run] = input.FindTap(run * layout.run_taps);

  Int8Parameters parameters = {
      .output = OutputOf(x.params, filter, sections, rows, epilogue),
      .run_offsets = run_offsets.data(),
      .matrix_vectors = layout.panels.stored_columns / kernel.vector_columns,
      .outliers = {ArrayAt<int64_t>(filter, sections.outlier_starts, layout.outlier_entries > 0),
                   ArrayAt<Int8Outlier>(filter, sections.outlier_entries),
                   ArrayAt<int8_t>(filter, sections.outlier_values)}};
  const auto* safe_norms = ArrayAt<int32_t>(filter, sections.safe_norms, layout.method == Int8Layout::kChecked);
  const RowStatistics statistics(context, input, layout, safe_norms, parameters);

  const auto& stages = Kernels<Int8OutputKernels>(layout.isa);
  const OutputStage by_output[] = {stages.to_int32, stages.to_float32, stages.to_int8};
  const int64_t columns = layout.panels.columns;
  const auto offsets = [&](int64_t group) { return ResultOffsets{group * columns, group * columns}; };
  Multiply(context, GemmProblem{.kernel = kernel,
                                .isa = layout.isa,
                                .rows = rows,
                                .a = input,
                                .b = RightOperand(PanelsOf(filter)),
                                .c = y,
                                .c_stride = layout.outputs(),
                                .offsets = offsets,
                                .epilogue = epilogue.output == Int8Epilogue::kSums ? Epilogue{} : epilogue.real,
                                .parameters = &parameters,
                                .result_bytes = epilogue.output == Int8Epilogue::kInt8 ? 1 : 4,
                                .output_stage = by_output[epilogue.output]});
}

void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa) {
  const auto low = static_cast<float>(params.lowest() - params.zero);
  context.ParallelFor(count, 0.4, [&](Chunk chunk) {
    Kernels<Int8OutputKernels>(isa).quantize(x + chunk.begin, params.scale, {low, low + 255, params.zero},
                                             y + chunk.begin, chunk.size());
  });
}

}  // namespace ortolan
