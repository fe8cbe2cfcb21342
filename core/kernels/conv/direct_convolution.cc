#include <algorithm>

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/operands.h"

namespace ortolan {
namespace {

constexpr float kZeros[kMostBlockDepth] = {};

bool IsPointwise(const Window& window) {
  return std::ranges::all_of(window.axes, [](const WindowAxis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output;
  });
}

// Starting a run costs as much as several steps along it, so taps with few channels share one where they can.
int64_t TapsPerRun(const WindowAxis& width, int64_t groups, int64_t inputs) {
  constexpr int64_t kShortRun = 32;
  return groups == 1 && width.dilation == 1 && inputs < kShortRun ? width.kernel : 1;
}

// The left-hand side that has a row for each output pixel. A run is the channels of a tap, or of a whole line of taps.
class WindowRows final : public LeftOperand {
 public:
  WindowRows(const ConvolutionProblem& problem, int64_t groups, int64_t inputs)
      : x_(problem.x),
        window_(problem.window),
        inputs_(inputs),
        channels_(groups * inputs),
        pointwise_(IsPointwise(window_)),
        taps_per_run_(TapsPerRun(window_.axes[2], groups, inputs)) {}

  int64_t RunDepth(int64_t /*depth*/) const override { return run_depth(); }

  int64_t ScratchBytes(int64_t rows, int64_t depth) const override {
    if (pointwise_ || depth == 0) return 0;
    return rows * (CeilDivide(depth, run_depth()) * kPointerBytes + (taps_per_run_ > 1 ? depth * kFloatBytes : 0));
  }

  LeftBlock Fetch(int64_t group, IndexRange rows, IndexRange depth, std::byte* scratch) const override {
    if (depth.size() == 0) return {};
    if (pointwise_) return {x_ + rows.begin * channels_ + group * inputs_ + depth.begin, channels_ * kFloatBytes};
    const int64_t first_run = depth.begin / run_depth(), runs = CeilDivide(depth.size(), run_depth());
    auto* table = reinterpret_cast<const float**>(scratch);
    auto* copies = reinterpret_cast<float*>(table + runs * rows.size());
    const int64_t skipped = depth.begin % run_depth();
    for (int64_t run = 0; run < runs; ++run) {
      PointAtRun((first_run + run) * taps_per_run_, group, {skipped, skipped + depth.size() / runs}, rows,
                 table + run * rows.size(), copies);
    }
    return {.table = table, .runs = runs};
  }

 private:
  static constexpr int64_t kPointerBytes = sizeof(float*);

  int64_t run_depth() const { return taps_per_run_ * inputs_; }

  // Finds, for each of `rows`, a part of the run that starts at one tap.
  void PointAtRun(int64_t tap, int64_t group, IndexRange part, IndexRange rows, const float** table,
                  float*& copies) const {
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
      const float* x =
          x_ + ((line.image * depth.input + z) * height.input + y) * width.input * channels_ + group * inputs_;
      const IndexRange inside = Within(covering, pixels);
      for (int64_t pixel = pixels.begin; pixel < inside.begin; ++pixel) *table++ = RunOnEdge(x, pixel, part, copies);
      if (inside.size() > 0) {
        const float* start = x + Position(width, inside.begin, taps.begin) * channels_ + part.begin;
        const int64_t step = std::min(width.stride, width.input) * channels_;
        for (int64_t pixel = 0; pixel < inside.size(); ++pixel) *table++ = start + pixel * step;
      }
      for (int64_t pixel = inside.end; pixel < pixels.end; ++pixel) *table++ = RunOnEdge(x, pixel, part, copies);
    }
  }

  // A run that is partly padding is assembled in `copies`.
  const float* RunOnEdge(const float* line, int64_t pixel, IndexRange part, float*& copies) const {
    if (taps_per_run_ == 1) return kZeros;
    const WindowAxis& width = window_.axes[2];
    const IndexRange taps = TapsOn(width, pixel, {0, width.input});
    const IndexRange inside = Within({taps.begin * channels_, taps.end * channels_}, part);
    if (inside.size() == 0) return kZeros;
    float* run = copies;
    copies = std::fill_n(run, part.size(), 0.0F);
    std::copy_n(line + (Position(width, pixel, 0) * channels_ + inside.begin), inside.size(),
                run + (inside.begin - part.begin));
    return run;
  }

  const float* x_;
  const Window& window_;
  int64_t inputs_, channels_;
  bool pointwise_;
  int64_t taps_per_run_;
};

constexpr int64_t kPackedAtOnce = 128;  // Rows of a panel.

// The filter goes by channel and then by tap, and the matrices the other way round.
void PackFloats(const Context& context, const FilterPiece& piece, const MatrixLayout& layout, std::byte* to) {
  const PanelLayout& panels = layout.panels;
  const auto copy = Kernels<FloatKernels>(layout.isa).copy;
  ForEachBlock(context, piece, panels, piece.depth(), kPackedAtOnce, [&](const FilterBlock& block, IndexRange rows) {
    const int64_t columns = block.weights.columns, tap_rows = layout.depth / piece.taps;
    const MatrixView given = Block(block.weights, rows, {0, columns});
    const auto place_of = [&](int64_t row) {
      const int64_t packed_row = row % piece.taps * tap_rows + piece.inputs.begin + row / piece.taps;
      return panels.Row<float>(to, block.group, block.panel, packed_row) + block.place;
    };
    if (piece.taps == 1) return copy(given, place_of(rows.begin), panels.Stride(block.panel));
    alignas(kAlignment) float buffer[kPackedAtOnce][kMostPanelColumns];
    copy(given, buffer[0], kMostPanelColumns);
    for (int64_t row = rows.begin; row < rows.end; ++row) std::copy_n(buffer[row - rows.begin], columns, place_of(row));
  });
}

// For the other formats. With an odd number of channels, each tap of a matrix of pairs ends in a row of zeros.
void PackByTaps(const Context& context, const FilterPiece& piece, const MatrixLayout& layout, std::byte* to) {
  const PanelLayout& panels = layout.panels;
  const int64_t taps = piece.taps;
  ForEachBlock(
      context, piece, panels, piece.inputs.size(), kPackedAtOnce, [&](const FilterBlock& block, IndexRange run) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const MatrixView given = {block.weights.data + run.begin * taps + tap, run.size(), block.weights.columns,
                                    taps, piece.depth()};
          const BlockOrigin origin = {block.group, tap * (layout.depth / taps) + piece.inputs.begin + run.begin,
                                      block.panel * panels.width + block.place};
          PackBlock(context.Serial(), given, origin, layout, to);
        }
      });
}

void PackDirect(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  const auto pack = layout.matrices.storage == Storage::kFloat32 ? PackFloats : PackByTaps;
  filter.ForEachPiece([&](const FilterPiece& piece) { pack(context, piece, layout.matrices, to); });
  PackPadding(layout.matrices, to);
}

void RunDirect(const Context& context, const PackedFilter& filter, const ConvolutionProblem& given) {
  const FilterLayout& layout = filter.layout;
  if (layout.outputs == 0) return;
  const PackedMatrix weights = {layout.matrices, filter.data};
  const MicroKernel& kernel = weights.layout.kernel();
  const Isa isa = weights.layout.isa;
  const int64_t pixels = given.batch * Volume(given.window, &WindowAxis::output);
  const PackedRight right(weights, pixels);

  // A kernel that takes pairs gets a copy of the image in which a pair has the place of a float.
  ConvolutionProblem problem = given;
  std::optional<PackedLeft> pairs;
  if (kernel.pack_left != nullptr) {
    const int64_t rows = given.batch * Volume(given.window, &WindowAxis::input) * layout.groups;
    const MatrixView x = {given.x, rows, layout.inputs, layout.inputs};
    if (layout.groups == 1 && IsPointwise(given.window)) {
      return Multiply(context, PackedGemmProblem{kernel, nullptr, isa, x, right, given.y, layout.outputs,
                                                 given.epilogue, given.next});
    }
    problem.x = reinterpret_cast<const float*>(pairs.emplace(context, x, kernel, nullptr, isa, rows).data());
  }
  const WindowRows left(problem, layout.groups, CeilDivide(layout.inputs, kernel.depth_group));
  const auto offsets = [&](int64_t group) { return ResultOffsets{group * layout.outputs, group * layout.outputs}; };
  Multiply(context, GemmProblem{kernel, isa, pixels, left, right, given.y, layout.output_channels(), offsets,
                                given.epilogue, &given.next});
}

}  // namespace

constinit const ConvolutionMethod kDirectConvolution = {
    [](const FilterLayout& layout) { return layout.matrices.bytes(); }, PackDirect, RunDirect};

double DirectCycles(const Filter& filter, const Window& window, Isa isa) {
  const int64_t lanes = LanesOf(isa), vectors = CeilDivide(filter.outputs, lanes);
  const int64_t runs = filter.taps / TapsPerRun(window.axes[2], filter.groups, filter.inputs);
  // With Storage::kColumns, vectors run along the depth, and each output then adds up its lanes.
  const bool thin = filter.outputs <= ThinKernels::kMostColumns && filter.inputs >= lanes;
  const double products =
      thin ? static_cast<double>(filter.taps * CeilDivide(filter.inputs, lanes) * (1 + filter.outputs) +
                                 6 * filter.outputs)
           : static_cast<double>(filter.taps * filter.inputs + 4) * CyclesPerRow(vectors);
  return static_cast<double>(filter.groups) * (products + (filter.taps > 1 ? 5 * static_cast<double>(runs) : 0));
}

MatrixLayout DirectMatrices(const Context& context, const Filter& filter, Isa isa, Precision precision) {
  const auto is_exact_in = [&](Storage narrow) {
    return filter.AllPieces([&](const FilterPiece& piece) {
      const auto size = static_cast<size_t>(piece.outputs.size() * piece.depth());
      return AreExactIn(context, narrow, {piece.weights, size}, isa);
    });
  };
  const Storage storage = ChooseStorage(filter.size(), filter.inputs, filter.outputs, precision, isa, is_exact_in);
  const int64_t tap_rows = storage == Storage::kBfloat16Pairs ? RoundUp(filter.inputs, 2) : filter.inputs;
  return {CheckedMultiply(filter.taps, tap_rows), filter.outputs, storage, isa, filter.groups};
}

}  // namespace ortolan
