// Winograd's transforms mix all the pixels of a patch. So one huge pixel would spoil outputs whose windows do not hold
// it, and a window of zeros would give noise. Each patch is therefore screened, and such outputs are computed directly.
//
// The products are between the two transforms, on data that never leaves the cache, so this file calls the
// micro-kernel itself:
//
//     patches of some tiles  ->  [point][tile][input]  x  [point][input][panel]  ->  [point][tile][panel]  ->  outputs

#include <algorithm>
#include <bit>

#include "kernels/conv/fast/methods.h"
#include "kernels/conv/fast/winograd_kernels.h"
#include "kernels/conv/fast/winograd_screening.h"
#include "kernels/conv/fast/winograd_tiles.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/float_kernels.h"
#include "kernels/gemm/operands.h"

namespace ortolan {
namespace {

constexpr int64_t kTaps = 9;

int64_t Points(const WinogradTransforms& transforms) { return int64_t{transforms.tile + 2} * (transforms.tile + 2); }

const WinogradTransforms& TransformsOf(FilterLayout::Method method, Isa isa) {
  const auto& kernels = Kernels<WinogradKernels>(isa);
  return method == FilterLayout::kWinograd2 ? kernels.by_two : kernels.by_four;
}

// One convolution. A task transforms the patches of some tiles in one group, then multiplies and transforms back a
// panel at a time.
class Pass {
 public:
  Pass(const PackedFilter& filter, const ConvolutionProblem& problem)
      : isa_(filter.layout.matrices.isa),
        transforms_(TransformsOf(filter.layout.method, isa_)),
        kernel_(filter.layout.matrices.kernel()),
        points_(PanelsOf(filter)),
        problem_(problem),
        tiling_(problem.window),
        groups_(filter.layout.groups) {
    const WinogradSections sections(filter.layout, 1);
    direct_ = sections.DirectPanels(filter.data);
    gains_ = sections.Gains(filter.data);
    group_bytes_ = sections.end;
    for (const int axis : {1, 2}) tiling_.axes[axis].output = TileCount(problem.window.axes[axis], transforms_.tile);
  }

  void Run(const Context& context) const {
    const PanelLayout& layout = points_.layout;
    const int64_t tiles = problem_.batch * Volume(tiling_, &WindowAxis::output), points = layout.matrices;
    const int64_t inputs = points_.layout.depth, threads = CeilDivide(context.threads(), groups_);  // For each group.

    // A task's points take half of the level-2 cache, but must be enough to repay reading the weights.
    const int64_t most_tiles =
        std::clamp(CoreCaches().level2 / 2 / (points * inputs * kFloatBytes), 2 * kFewestTiles, kMostTiles);
    int64_t tile_blocks = CeilDivide(tiles, most_tiles);
    tile_blocks = std::max(tile_blocks, std::min(RoundUp(tile_blocks, threads), tiles / kFewestTiles));
    const int64_t panel_blocks = std::min(layout.panels, CeilDivide(threads, tile_blocks));
    const int64_t rows = CeilDivide(tiles, tile_blocks);

    // Passing points between cores costs less than tasks that leave a quarter of the threads' time idle, or that
    // transform each patch four times.
    const int64_t tasks = tile_blocks * panel_blocks;
    const bool wasteful = 4 * tasks <= 3 * RoundUp(tasks, threads) || panel_blocks >= 4;
    if (wasteful && groups_ == 1 && tiles < kFewestTiles * threads) return RunInStages(context, tiles);

    const int64_t patch_stride = ScratchStride(rows * inputs), sum_stride = ScratchStride(rows * layout.width);
    const Scratch<float> scratch(context, points * (patch_stride + sum_stride) + inputs, context.threads());
    const double cycles = static_cast<double>(points * CeilDivide(layout.panels, panel_blocks)) * ProductCycles(rows);
    const int64_t most_direct = rows * transforms_.tile * transforms_.tile;
    const Scratch<const float*> windows(context, 2 * kTaps * most_direct, context.threads());
    const Scratch<float> direct_sums(context, most_direct * layout.width + kMostLanes, context.threads());
    context.ParallelFor(tasks * groups_, cycles, [&](Chunk chunk) {
      const PointMatrices patches = {scratch.data(chunk.thread), patch_stride};
      const PointMatrices sums = {patches.data + points * patch_stride, sum_stride};
      float* zeros = sums.data + points * sum_stride;
      std::fill_n(zeros, inputs, 0.0F);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const Pass group = InGroup(task / panel_blocks % groups_);
        const IndexRange own_tiles = PartOf(tiles, tile_blocks, task / panel_blocks / groups_);
        const IndexRange own_panels = PartOf(layout.panels, panel_blocks, task % panel_blocks);
        DirectOutputs direct = {.table = windows.data(chunk.thread), .sums = direct_sums.data(chunk.thread)};
        group.TransformPatches(own_tiles, zeros, patches, direct);
        for (int64_t panel = own_panels.begin; panel < own_panels.end; ++panel) {
          const int64_t next_panel = panel + 1 < own_panels.end ? panel + 1 : own_panels.begin;
          for (int64_t point = 0; point < points; ++point)
            group.Multiply(own_tiles.size(), patches, point, panel, next_panel, sums);
          group.MultiplyDirectly(direct, panel);
          group.TransformSums(own_tiles, sums, direct, layout.Columns(panel));
        }
      }
    });
  }

 private:
  // Tiles are the rows of the products, so these are two and six times the micro-kernel's six rows.
  static constexpr int64_t kFewestTiles = 12, kMostTiles = 3 * kFewestTiles;

  // The outputs of a task's tiles that screening has left to the direct method.
  struct DirectOutputs {
    WinogradTransforms::Exceptions of_tile[kMostTiles];
    int64_t count = 0;
    const float** table;  // Their windows' pixels as [tap, output], and as much room again.
    float* sums;          // A row for each, in one panel.
  };

  // A matrix for each point, with a row for each tile.
  struct PointMatrices {
    float* data;
    int64_t stride;
  };

  // For one point and one panel.
  double ProductCycles(int64_t rows) const {
    return static_cast<double>(rows * points_.layout.depth * points_.layout.width) / kernel_.vector_columns *
           kernel_.cycles_per_value;
  }

  // For an image with too few tiles to go round. Each of the three stages is a loop of its own, so that threads can
  // share out the points, and each weight is read only once.
  void RunInStages(const Context& context, int64_t tiles) const {
    const PanelLayout& layout = points_.layout;
    const int64_t points = layout.matrices, inputs = layout.depth, panels = layout.panels;
    const int64_t groups = std::min<int64_t>(tiles, context.threads()), group_tiles = CeilDivide(tiles, groups);
    const int64_t most_direct = group_tiles * transforms_.tile * transforms_.tile;
    const int64_t patch_stride = ScratchStride(tiles * inputs), sum_stride = ScratchStride(tiles * layout.width);
    const Scratch<float> patches(context, points * patch_stride), zeros(context, inputs);
    const Scratch<float> sums(context, points * sum_stride, static_cast<int>(panels));
    const Scratch<DirectOutputs> directs(context, groups);
    const Scratch<const float*> windows(context, 2 * kTaps * most_direct, static_cast<int>(groups));
    const Scratch<float> direct_sums(context, most_direct * layout.width + kMostLanes, context.threads());
    std::fill_n(zeros.data(), inputs, 0.0F);
    const auto sums_of = [&](int64_t panel, int64_t tile) -> PointMatrices {
      return {sums.data(static_cast<int>(panel)) + tile * layout.Stride(panel), sum_stride};
    };

    // A transform takes about a cycle for each value, most of it to move them between cores.
    const auto group_points = static_cast<double>(group_tiles * points);
    context.ParallelFor(groups, group_points * static_cast<double>(inputs), [&](Chunk chunk) {
      for (int64_t group = chunk.begin; group < chunk.end; ++group) {
        const IndexRange own = PartOf(tiles, groups, group);
        DirectOutputs& direct = directs.data()[group] = {.table = windows.data(static_cast<int>(group))};
        TransformPatches(own, zeros.data(), {patches.data() + own.begin * inputs, patch_stride}, direct);
      }
    });
    context.ParallelFor(panels * points, ProductCycles(tiles), [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t panel = item / points;
        Multiply(tiles, {patches.data(), patch_stride}, item % points, panel, (panel + 1) % panels, sums_of(panel, 0));
      }
    });
    context.ParallelFor(groups * panels, group_points * static_cast<double>(layout.width), [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t group = item / panels, panel = item % panels;
        const IndexRange own = PartOf(tiles, groups, group);
        DirectOutputs direct = directs.data()[group];
        direct.sums = direct_sums.data(chunk.thread);
        MultiplyDirectly(direct, panel);
        TransformSums(own, sums_of(panel, own.begin), direct, layout.Columns(panel));
      }
    });
  }

  // The same pass, moved from the first group to another.
  Pass InGroup(int64_t group) const {
    Pass pass = *this;
    pass.points_.data += group * group_bytes_;
    pass.direct_.data += group * group_bytes_;
    pass.gains_ += group * group_bytes_ / kFloatBytes;
    pass.first_input_ = group * points_.layout.depth;
    pass.first_output_ = group * points_.layout.columns;
    return pass;
  }

  TileOutputs OutputsOf(int axis, int64_t tile) const { return {problem_.window.axes[axis], transforms_.tile, tile}; }

  void TransformPatches(IndexRange tiles, const float* zeros, PointMatrices patches, DirectOutputs& direct) const {
    const int64_t inputs = points_.layout.depth, step = groups_ * inputs, tile = transforms_.tile, side = tile + 2;
    const float* images = problem_.x + (Volume(tiling_, &WindowAxis::input) > 0 ? first_input_ : 0);
    const float** windows = direct.table + kTaps * tiles.size() * tile * tile;  // As [output, tap].
    ForEachTileOf(tiling_, tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = tiling_.axes;
      const int64_t z = Position(depth, line.depth, 0);
      const TileOutputs rows = OutputsOf(1, line.height), columns = OutputsOf(2, column);
      const float* pixels[WinogradTransforms::kWidestPatch * WinogradTransforms::kWidestPatch];
      const float** pixel = pixels;
      for (int64_t down = 0; down < side; ++down) {
        for (int64_t across = 0; across < side; ++across) {
          const int64_t y = Position(height, rows.first, down), x = Position(width, columns.first, across);
          *pixel++ = IsOnImage(depth, z) && IsOnImage(height, y) && IsOnImage(width, x)
                         ? images + (((line.image * depth.input + z) * height.input + y) * width.input + x) * step
                         : zeros;
        }
      }
      transforms_.patch(pixels, inputs, patches.data + index * inputs, patches.stride);
      direct.of_tile[index] = transforms_.screen(pixels, gains_, inputs, rows.count, columns.count);
      for (uint32_t rest = direct.of_tile[index].direct; rest != 0; rest &= rest - 1, ++direct.count) {
        const int output = std::countr_zero(rest);
        const float* const* corner = pixels + output / tile * side + output % tile;
        for (int tap = 0; tap < kTaps; ++tap) windows[direct.count * kTaps + tap] = corner[tap / 3 * side + tap % 3];
      }
    });
    for (int64_t output = 0; output < direct.count; ++output) {
      for (int tap = 0; tap < kTaps; ++tap) direct.table[tap * direct.count + output] = windows[output * kTaps + tap];
    }
  }

  void Multiply(int64_t rows, PointMatrices patches, int64_t point, int64_t panel, int64_t next_panel,
                PointMatrices sums) const {
    const PanelLayout& layout = points_.layout;
    const int64_t inputs = layout.depth, columns = layout.Stride(panel);
    const bool last = point + 1 == layout.matrices;
    kernel_.multiply({.rows = rows,
                      .columns = columns,
                      .depth = inputs,
                      .a = {patches.data + point * patches.stride, inputs * kFloatBytes},
                      .b = {layout.Row<const void>(points_.data, point, panel, 0), columns},
                      .c = sums.data + point * sums.stride,
                      .c_stride = columns,
                      .prefetch = points_.Rows(last ? 0 : point + 1, last ? next_panel : panel, {0, inputs})});
  }

  void MultiplyDirectly(const DirectOutputs& direct, int64_t panel) const {
    if (direct.count == 0) return;
    const int64_t inputs = points_.layout.depth, columns = points_.layout.Stride(panel);
    // One line of taps at a time, so that its weights stay in the cache.
    for (int64_t tap = 0; tap < kTaps; tap += 3) {
      kernel_.multiply({direct.count, columns, inputs, LeftBlock{.table = direct.table + tap * direct.count, .runs = 3},
                        RightBlock{direct_.layout.Row<const void>(direct_.data, 0, panel, tap * inputs), columns},
                        direct.sums, columns, Epilogue{.residual = tap > 0 ? direct.sums : nullptr}});
    }
  }

  void TransformSums(IndexRange tiles, PointMatrices sums, const DirectOutputs& direct, IndexRange channels) const {
    const int64_t outputs = groups_ * points_.layout.columns, first = first_output_ + channels.begin;
    const float* direct_sums = direct.sums;
    ForEachTileOf(tiling_, tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = problem_.window.axes;
      const TileOutputs rows = OutputsOf(1, line.height), columns = OutputsOf(2, column);
      const int64_t pixel =
          ((line.image * depth.output + line.depth) * height.output + rows.first) * width.output + columns.first;
      const int64_t offset = pixel * outputs + first;
      const WinogradTransforms::Tile tile = {problem_.y + offset,
                                             rows.count,
                                             columns.count,
                                             height.dilation * width.output * outputs,
                                             width.dilation * outputs,
                                             problem_.epilogue.At(offset, first),
                                             direct.of_tile[index].direct,
                                             direct.of_tile[index].zero,
                                             direct_sums};
      transforms_.outputs(sums.data + index * channels.size(), sums.stride, channels.size(), tile);
      if (tile.direct != 0) direct_sums += std::popcount(tile.direct) * channels.size();
      for (int64_t row = 0; row < tile.rows; ++row) {
        FinishEpilogue(tile.epilogue.At(row * tile.row_stride, 0), tile.y + row * tile.row_stride, tile.columns,
                       channels.size(), tile.column_stride, isa_);
      }
    });
  }

  Isa isa_;
  const WinogradTransforms& transforms_;
  const MicroKernel& kernel_;
  Panels points_, direct_;
  const float* gains_;
  const ConvolutionProblem& problem_;
  Window tiling_;  // Its outputs are tiles.
  int64_t groups_, group_bytes_;
  int64_t first_input_ = 0, first_output_ = 0;  // The channels at which the group starts.
};

void PackWinograd(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  constexpr int64_t kInputs = 16, kStride = kMostPanelColumns;
  const WinogradSections sections(layout, 1);
  const PanelLayout &points = layout.matrices.panels, &direct = sections.direct.matrices.panels;
  const WinogradTransforms& transforms = TransformsOf(layout.method, layout.matrices.isa);
  const auto copy = Kernels<FloatKernels>(layout.matrices.isa).copy;
  filter.ForEachPiece([&](const FilterPiece& piece) {
    ForEachBlock(context, piece, direct, piece.inputs.size(), kInputs, [&](const FilterBlock& block, IndexRange run) {
      const int64_t columns = block.weights.columns;
      std::byte* group = to + block.group * sections.end;
      alignas(kAlignment) float buffer[kInputs][kTaps * kStride];
      copy(Block(block.weights, {run.begin * kTaps, run.end * kTaps}, {0, columns}), buffer[0], kStride);
      for (int64_t i = 0, input = piece.inputs.begin + run.begin; i < run.size(); ++i, ++input) {
        transforms.filter(buffer[i], kStride, columns, points.Row<float>(group, 0, block.panel, input) + block.place,
                          filter.inputs * filter.outputs);
        copy({buffer[i], kTaps, columns, kStride},
             direct.Row<float>(group + sections.direct_at, 0, block.panel, input) + block.place,
             filter.inputs * direct.Stride(block.panel));
      }
    });
  });
  for (int64_t group = 0; group < filter.groups; ++group) {
    PackPadding(layout.matrices, to + group * sections.end);
    PackPadding(sections.direct.matrices, to + group * sections.end + sections.direct_at);
  }
  sections.PackGains(filter, to);
}

// By an estimate of the cost for one group of one image.
FilterLayout::Method CheapestMethod(const Filter& filter, const Window& window, Isa isa, FilterPrecision precision) {
  constexpr int64_t kUnknownSide = 32;
  const auto side = [&](int axis) { return window.axes[axis].output > 0 ? window.axes[axis].output : kUnknownSide; };
  const auto inputs = static_cast<double>(filter.inputs);
  const auto outputs = static_cast<double>(RoundUp(filter.outputs, LanesOf(isa)));

  // Costs are in multiply-adds. Fetching a weight from memory takes as long as about this many.
  constexpr double kUsesPerFetch = 16;
  // What transforming one point of one channel costs.
  constexpr double kTransformCost = 10;
  const auto cost = [&](int64_t tile, double points, double transform_cost) {
    double tiles = 1;
    for (const int axis : {1, 2})
      tiles *= static_cast<double>(TileCount({.dilation = window.axes[axis].dilation, .output = side(axis)}, tile));
    return points * (std::max(tiles, kUsesPerFetch) * inputs * outputs + tiles * (inputs + outputs) * transform_cost);
  };
  // Weights may grow by a fixed allowance, or by as much as the images take anyway.
  const double allowance = precision.narrow ? 0 : (1 << 19) / static_cast<double>(filter.groups);
  const double most_growth =
      std::max(allowance, static_cast<double>(side(1)) * static_cast<double>(side(2)) * (inputs + outputs));

  FilterLayout::Method best = FilterLayout::kDirect;
  // The transforms must be clearly cheaper than the direct method. They need float32, where bfloat16 makes that method
  // twice as fast.
  const bool paired = precision.precision == Precision::kBfloat16 && MultipliesPairs(isa);
  double least_cost = (paired ? 0.45 : 0.85) * cost(1, kTaps, 0);
  for (const auto method : {FilterLayout::kWinograd2, FilterLayout::kWinograd4}) {
    const WinogradTransforms& transforms = TransformsOf(method, isa);
    const auto points = static_cast<double>(Points(transforms));
    const double own_cost = cost(transforms.tile, points, kTransformCost);
    if ((points - kTaps) * inputs * outputs > most_growth || own_cost >= least_cost) continue;
    best = method;
    least_cost = own_cost;
  }
  return best;
}

}  // namespace

constinit const ConvolutionMethod kWinogradConvolution = {
    .bytes = [](const FilterLayout& layout) { return CheckedMultiply(layout.groups, WinogradSections(layout, 1).end); },
    .pack = PackWinograd,
    .run = [](const Context& context, const PackedFilter& filter,
              const ConvolutionProblem& problem) { Pass(filter, problem).Run(context); }};

std::optional<FilterLayout> ChooseWinograd(const Filter& filter, const Window& window, Isa isa,
                                           FilterPrecision precision) {
  // A small image would leave the tiles of a large dilation mostly empty.
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation <= std::clamp<int64_t>(axis.output, 4, 1 << 12);
  };
  if (filter.taps != kTaps || !suits(window.axes[1]) || !suits(window.axes[2]) ||
      std::min(filter.inputs, filter.outputs) < LanesOf(isa)) {
    return std::nullopt;
  }
  const FilterLayout::Method method = CheapestMethod(filter, window, isa, precision);
  if (method == FilterLayout::kDirect || !MayTransform(filter)) return std::nullopt;
  const MatrixLayout points(filter.inputs, filter.outputs, Storage::kFloat32, isa, Points(TransformsOf(method, isa)));
  return FilterLayout{method, filter.groups, filter.outputs, filter.inputs, kTaps, points};
}

}  // namespace ortolan
