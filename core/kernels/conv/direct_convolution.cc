#include <algorithm>

#include "base/memory/lasting_heap.h"
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/driver.h"

namespace ortolan {
namespace {

constexpr float kZeros[kMostBlockDepth] = {};

bool IsPointwise(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output;
  });
}

// The matrix that has a row for each output pixel, with all that its window covers. It is never written out: a table
// points to each tap's channels, or to zeros.
class WindowRows final : public LeftOperand {
 public:
  WindowRows(const ConvolutionProblem& problem, int64_t groups, int64_t inputs)
      : x_(problem.x),
        window_(problem.window),
        inputs_(inputs),
        channels_(groups * inputs),
        pointwise_(IsPointwise(window_)) {
    // Runs of a few channels would be all overhead, so neighbouring taps share one.
    constexpr int64_t kShortRun = 32;
    const WindowAxis& width = window_.axes[2];
    if (groups == 1 && width.dilation == 1 && inputs < kShortRun && inputs * width.kernel <= kLeastBlockDepth) {
      taps_per_run_ = width.kernel;
    }
  }

  int64_t RunDepth() const override { return taps_per_run_ * inputs_; }

  int64_t ScratchBytes(int64_t rows, int64_t depth) const override {
    if (pointwise_ || depth == 0) return 0;
    return rows * (CeilDivide(depth, RunDepth()) * kPointerBytes + (taps_per_run_ > 1 ? depth * kFloatBytes : 0));
  }

  LeftRows Fetch(int64_t group, IndexRange rows, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    if (pointwise_) return {x_ + rows.begin * channels_ + group * inputs_ + depth.begin, channels_};
    const int64_t first_run = depth.begin / RunDepth(), runs = CeilDivide(depth.size(), RunDepth());
    auto* table = reinterpret_cast<const float**>(scratch);
    auto* copies = reinterpret_cast<float*>(table + runs * rows.size());
    for (int64_t run = 0; run < runs; ++run) {
      PointAtRun((first_run + run) * taps_per_run_, group * inputs_ + depth.begin % RunDepth(), rows,
                 table + run * rows.size(), copies);
    }
    return {.table = table, .runs = runs};
  }

 private:
  static constexpr int64_t kPointerBytes = sizeof(float*);

  // Finds, for each of `rows`, the run that starts at one tap and channel.
  void PointAtRun(int64_t tap, int64_t channel, IndexRange rows, const float** table, float*& copies) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t depth_tap = tap / width.kernel / height.kernel, height_tap = tap / width.kernel % height.kernel;
    const IndexRange taps = {tap % width.kernel, tap % width.kernel + taps_per_run_};
    const IndexRange covering = OutputsCovering(width, taps);
    OutputLine line(window_, rows.begin / width.output);
    for (int64_t left = rows.size(), first = rows.begin % width.output; left > 0; first = 0, line.Advance(window_)) {
      const IndexRange pixels = {first, std::min(width.output, first + left)};
      left -= pixels.size();
      const int64_t z = Position(depth, line.depth, depth_tap), y = Position(height, line.height, height_tap);
      if (!IsOnImage(depth, z) || !IsOnImage(height, y) || width.input == 0) {
        table = std::fill_n(table, pixels.size(), kZeros);
        continue;
      }
      const float* x = x_ + ((line.image * depth.input + z) * height.input + y) * width.input * channels_ + channel;
      const IndexRange inside = Within(covering, pixels);
      for (int64_t pixel = pixels.begin; pixel < inside.begin; ++pixel) *table++ = RunOnEdge(x, pixel, copies);
      if (inside.size() > 0) {
        const float* start = x + Position(width, inside.begin, taps.begin) * channels_;
        const int64_t step = std::min(width.stride, width.input) * channels_;
        for (int64_t pixel = 0; pixel < inside.size(); ++pixel) *table++ = start + pixel * step;
      }
      for (int64_t pixel = inside.end; pixel < pixels.end; ++pixel) *table++ = RunOnEdge(x, pixel, copies);
    }
  }

  // A run that is partly padding is put together in `copies`.
  const float* RunOnEdge(const float* line, int64_t pixel, float*& copies) const {
    if (taps_per_run_ == 1) return kZeros;
    const WindowAxis& width = window_.axes[2];
    const IndexRange taps = TapsOn(width, pixel, {0, width.input});
    if (taps.size() == 0) return kZeros;
    float* run = copies;
    copies = std::fill_n(run, RunDepth(), 0.0F);
    std::copy_n(line + Position(width, pixel, taps.begin) * channels_, taps.size() * channels_,
                run + taps.begin * channels_);
    return run;
  }

  const float* x_;
  const Window& window_;
  int64_t inputs_, channels_;
  bool pointwise_;
  int64_t taps_per_run_ = 1;
};

// The rows of the matrices go by tap and then by channel, which is the other way round in the filter. A tap may have
// more rows than the filter has channels, and those are zero.
void PackFloats(const Context& context, const Filter& filter, int64_t tap_rows, Panels& panels) {
  constexpr int64_t kRows = 128;
  const PanelLayout& layout = panels.layout();
  const int64_t depth = filter.taps * filter.inputs;
  if (tap_rows > filter.inputs) std::fill(panels.Row(0, 0, 0), panels.Row(filter.groups, 0, 0), 0.0F);
  ForEachBlock(context, layout, filter.groups, depth, kRows, [&](int64_t group, int64_t panel, IndexRange rows) {
    const MatrixView matrix = {filter.weights + group * filter.outputs * depth, depth, filter.outputs, 1, depth};
    const MatrixView block = Block(matrix, rows, layout.Columns(panel));
    if (filter.taps == 1) return layout.kernels().pack(block, panels.Row(group, panel, rows.begin), block.columns);
    alignas(kAlignment) float buffer[kRows][PanelKernels::kMostColumns];
    layout.kernels().pack(block, buffer[0], PanelKernels::kMostColumns);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::copy_n(buffer[row - rows.begin], block.columns,
                  panels.Row(group, panel, row % filter.taps * tap_rows + row / filter.taps));
    }
  });
}

class Direct final : public ConvolutionMethod {
 public:
  Direct(const Context& context, const Filter& filter, Isa isa, Storage storage)
      : inputs_(filter.inputs),
        tap_rows_(storage == Storage::kBfloat16Pairs ? RoundUp(inputs_, 2) : inputs_),
        panels_(filter.groups, CheckedMultiply(filter.taps, tap_rows_), filter.outputs, isa, storage,
                Outliving(context)) {
    if (storage == Storage::kFloat32) {
      PackFloats(context, filter, tap_rows_, panels_);
      return;
    }
    Panels floats(filter.groups, panels_.matrix_depth(), filter.outputs, isa, Storage::kFloat32, context);
    PackFloats(context, filter, tap_rows_, floats);
    ForEachBlock(context, floats.layout(), filter.groups, floats.depth(), 128,
                 [&](int64_t group, int64_t panel, IndexRange rows) {
                   panels_.Write(group, panel, rows, floats.Row(group, panel, rows.begin));
                 });
  }

  const char* Name() const override { return panels_.paired() ? "direct, bfloat16" : "direct"; }
  int64_t WeightBytes() const override { return panels_.bytes(); }

  void Run(const Context& context, const ConvolutionProblem& problem) const override {
    const int64_t groups = panels_.matrices(), outputs = panels_.layout().columns();
    if (outputs == 0) return;
    if (!panels_.paired()) return RunOn(context, problem, inputs_);
    const int64_t pixels = problem.batch * Volume(problem.window, &WindowAxis::input);
    const MatrixView x = {problem.x, pixels * groups, inputs_, inputs_};
    if (groups == 1 && IsPointwise(problem.window)) {
      return Multiply(context, x, panels_, problem.y, outputs, problem.epilogue, problem.next);
    }
    const PairedMatrix pairs(context, x, panels_.layout().isa());
    RunOn(context, {pairs.view().data, problem.batch, problem.window, problem.y, problem.epilogue, problem.next},
          tap_rows_ / 2);
  }

  const Panels* panels() const override { return &panels_; }

 private:
  void RunOn(const Context& context, const ConvolutionProblem& problem, int64_t inputs) const {
    const int64_t groups = panels_.matrices(), outputs = panels_.layout().columns();
    const int64_t pixels = problem.batch * Volume(problem.window, &WindowAxis::output);
    Multiply(context, {groups, pixels, panels_.depth(), WindowRows(problem, groups, inputs),
                       PackedOperand(panels_, pixels), problem.y, groups * outputs,
                       [&](int64_t group) { return ResultOffsets{group * outputs, group * outputs}; }, problem.epilogue,
                       problem.next});
  }

  int64_t inputs_, tap_rows_;
  Panels panels_;
};

}  // namespace

std::unique_ptr<ConvolutionMethod> PackDirect(const Context& context, const Filter& filter, Isa isa, Storage storage) {
  return std::make_unique<Direct>(context, filter, isa, storage);
}

}  // namespace ortolan
