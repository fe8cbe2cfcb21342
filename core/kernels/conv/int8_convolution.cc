#include "kernels/conv/int8_convolution.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/epilogue.h"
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

// Images of unsigned bytes on which every window lies wholly, and past which kernels may read a little. They are the
// caller's own where those will do.
class PaddedInput {
 public:
  PaddedInput(const Context& context, const Int8Images& x, const Window& window, const Int8Filter& filter)
      : window_(window), data_(x.data) {
    bool copies = x.params.is_signed || filter.reads_beyond();
    for (int i = 0; i < Window::kAxes; ++i) copies |= window.axes[i].pad_before != 0 || Reach(i) > window.axes[i].input;
    steps_[Window::kAxes] = filter.inputs();
    for (int i = Window::kAxes; i-- > 0;) {
      steps_[i] = CheckedMultiply(steps_[i + 1], copies ? Reach(i) : window.axes[i].input);
    }
    if (!copies) return;
    const int64_t bytes = CheckedMultiply(x.count, steps_[0]);
    uint8_t* copy = copy_.emplace(context, CheckedAdd(bytes, Int8Kernels::kMostLanes)).data();
    std::fill_n(copy + bytes, Int8Kernels::kMostLanes, 0);
    context.ParallelFor(bytes / steps_[2], 50 + 0.1 * static_cast<double>(steps_[2]), [&](Chunk chunk) {
      for (int64_t line = chunk.begin; line < chunk.end; ++line) CopyLine(x, line, copy + line * steps_[2]);
    });
    data_ = copy;
  }

  const uint8_t* data() const { return data_; }

  // Where the windows of some output pixels start.
  void FindWindows(IndexRange pixels, int64_t* starts) const {
    const auto& [depth, height, width] = window_.axes;
    OutputLine line(window_, pixels.begin / width.output);
    for (int64_t left = pixels.size(), column = pixels.begin % width.output; left > 0; column = 0) {
      const int64_t start =
          line.image * steps_[0] + line.depth * depth.stride * steps_[1] + line.height * height.stride * steps_[2];
      for (; column < width.output && left > 0; ++column, --left) *starts++ = start + column * width.stride * steps_[3];
      line.Advance(window_);
    }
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
  const uint8_t* data_;
  int64_t steps_[Window::kAxes + 1];  // Between images, planes, lines and pixels.
  std::optional<Scratch<uint8_t>> copy_;
};

// Turns the sums of a panel into results.
class Finisher {
 public:
  Finisher(const QuantParams& x, const Int8Filter& filter, void* y, const Int8Epilogue& epilogue)
      : filter_(filter), epilogue_(epilogue), y_(static_cast<std::byte*>(y)) {
    const bool bytes = epilogue.output == Int8Epilogue::kBytes;
    const QuantParams &residual = epilogue.residual_params, &total = epilogue.total_params;
    shared_ = {.stride = filter.outputs(),
               .shifts = filter.shifts(),
               .totals = filter.totals(),
               .weight_zeros = filter.weight_zeros(),
               .input_zero = static_cast<uint32_t>(x.zero - x.lowest()),
               .offsets = epilogue.offsets,
               .weight_scales = epilogue.weight_scales,
               .bias = epilogue.real.bias,
               .input_scale = x.scale * epilogue.real.scale,
               .divisor = bytes ? epilogue.params.scale : 1,
               .result = bytes ? RequantizationOf(epilogue.params, epilogue.real.activation)
                               : BoundsOf(epilogue.real.activation),
               .own_factor = epilogue.params.scale / total.scale,
               .residual_factor = residual.scale / total.scale,
               .residual_flip = static_cast<uint32_t>(-residual.lowest()),
               .residual_zero = static_cast<uint32_t>(residual.zero - residual.lowest()),
               .total = RequantizationOf(total, epilogue.total_activation)};
  }

  void Apply(const uint32_t* sums, const uint32_t* row_sums, IndexRange rows, IndexRange columns) const {
    const bool bytes = epilogue_.output == Int8Epilogue::kBytes;
    const int64_t at = (rows.begin * filter_.outputs() + columns.begin) * (bytes ? 1 : 4);
    Int8Finish finish = shared_;
    finish.sums = sums;
    finish.rows = rows.size();
    finish.columns = columns.size();
    finish.first_column = columns.begin;
    finish.row_sums = row_sums;
    finish.y = y_ + at;
    const void* residual = bytes ? static_cast<const void*>(epilogue_.byte_residual) : epilogue_.real.residual;
    if (residual != nullptr) finish.residual = static_cast<const std::byte*>(residual) + at;
    const Int8Kernels& kernels = filter_.kernels();
    if (epilogue_.output != Int8Epilogue::kFloats) return (bytes ? kernels.to_bytes : kernels.to_integers)(finish);
    kernels.to_floats(finish);
    ActivateUnlessClamped(epilogue_.real.activation, static_cast<float*>(finish.y), finish.rows, finish.columns,
                          finish.stride, filter_.isa());
  }

 private:
  const Int8Filter& filter_;
  const Int8Epilogue& epilogue_;
  std::byte* y_;
  Int8Finish shared_;
};

void SumRows(const Int8Panel& panel, int64_t run_bytes, uint32_t* sums) {
  for (int64_t row = 0; row < panel.row_count; ++row) {
    uint32_t sum = 0;
    for (int64_t run = 0; run < panel.run_count; ++run) {
      const uint8_t* x = panel.x + panel.rows[row] + panel.runs[run];
      for (int64_t i = 0; i < run_bytes; ++i) sum += x[i];
    }
    sums[row] = sum;
  }
}

}  // namespace

void ConvolveInt8(const Context& context, const Int8Images& x, const Window& given, const Int8Filter& filter, void* y,
                  const Int8Epilogue& epilogue) {
  const Window window = WithoutOverflow(given);
  const int64_t rows = x.count * Volume(window, &WindowAxis::output);
  if (rows == 0) return;
  const PaddedInput padded(context, x, window, filter);
  const Finisher finisher(x.params, filter, y, epilogue);
  const int64_t run_count = filter.runs();
  const Scratch<int64_t> runs(context, run_count);
  for (int64_t run = 0; run < run_count; ++run) runs.data()[run] = padded.FindTap(run * filter.run_taps());

  const std::vector<Int8Filter::Panel>& panels = filter.panels();
  const int64_t panel_count = std::ssize(panels), panel_words = panels.front().size;
  const int64_t band = RoundUp(CeilDivide(rows, CeilDivide(rows, Int8Kernels::kMostRows)), Int8Kernels::kTileRows);
  const int64_t bands = CeilDivide(rows, band);
  const auto pixels_of = [&](int64_t number) { return IndexRange{number * band, std::min(rows, (number + 1) * band)}; };
  std::optional<SaturationMap> hazards;
  if (filter.safe_norms() != nullptr) {
    hazards.emplace(context, filter, bands, band, [&](int64_t number, int64_t* starts) {
      padded.FindWindows(pixels_of(number), starts);
      return Int8Panel{padded.data(), starts, runs.data(), pixels_of(number).size(), run_count, filter.run_words()};
    });
  }
  // Threads divide the larger operand between them, and read it once. Sums of rows are made once for each band.
  const bool by_panel =
      filter.weight_zeros() != nullptr ? bands == 1 : 4 * panel_words * panel_count > rows * filter.inputs();
  const double cycles = static_cast<double>(panel_words * (std::min(band, rows) + 8)) / (2 * filter.kernels().lanes) +
                        static_cast<double>(16 * std::min(band, rows));
  context.ParallelFor(bands * panel_count, cycles, [&](Chunk chunk) {
    alignas(kAlignment) uint32_t sums[Int8Kernels::kMostRows * Int8Kernels::kMostColumns];
    uint32_t row_sums[Int8Kernels::kMostRows];
    int64_t starts[Int8Kernels::kMostRows], last_band = -1;
    const uint8_t* last_x = nullptr;
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      const int64_t index = by_panel ? item / bands : item % panel_count;
      const int64_t number = by_panel ? item % bands : item / panel_count;
      const Int8Filter::Panel &panel = panels[index], &next = panels[std::min(index + 1, panel_count - 1)];
      const IndexRange pixels = pixels_of(number);
      const int64_t share = by_panel ? next.size / bands : next.size;
      const Int8Panel work = {.x = padded.data() + panel.first_input,
                              .rows = starts,
                              .runs = runs.data(),
                              .row_count = pixels.size(),
                              .run_count = run_count,
                              .run_words = filter.run_words(),
                              .weights = panel.words,
                              .remainders = panel.remainders.view(),
                              .vectors = panel.vectors,
                              .sums = sums,
                              .upcoming = next.words + (by_panel ? number * share : 0),
                              .upcoming_words = share};
      if (number != last_band) padded.FindWindows(pixels, starts);
      if (filter.weight_zeros() != nullptr && (number != last_band || work.x != last_x)) {
        SumRows(work, filter.run_inputs(), row_sums);
      }
      last_band = number;
      last_x = work.x;
      if (hazards) {
        hazards->Multiply(number, work);
      } else {
        (filter.depthwise() ? filter.kernels().depthwise : filter.kernels().multiply)(work);
      }
      finisher.Apply(sums, row_sums, pixels, panel.columns);
    }
  });
}

void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa) {
  const auto low = static_cast<float>(params.lowest() - params.zero);
  context.ParallelFor(count, 0.4, [&](Chunk chunk) {
    Kernels<Int8Kernels>(isa).quantize(x + chunk.begin, params.scale, {low, low + 255, params.zero}, y + chunk.begin,
                                       chunk.size());
  });
}

}  // namespace ortolan
