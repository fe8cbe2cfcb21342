// Winograd's transforms mix all pixels of a patch, so one that is huge spoils outputs whose windows do not hold it, and
// a window of zeros gives noise. Each patch is therefore screened, and such outputs are computed directly.

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "base/memory/lasting_heap.h"
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/conv/winograd_kernels.h"
#include "kernels/gemm/panels.h"

namespace ortolan {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kLineFloats = kAlignment / kFloatBytes;

int64_t Points(const WinogradTransforms& transforms) { return int64_t{transforms.tile + 2} * (transforms.tile + 2); }

// A filter in the forms that a pass reads.
struct Weights {
  Panels points;             // A matrix of [inputs, outputs] for each point of a patch.
  Panels taps;               // One of [taps * inputs, outputs], for the outputs that are computed directly.
  std::vector<float> gains;  // How much each input channel can add to an output, for its size.
};

// One call. A task transforms the patches of some tiles, then multiplies and transforms back a panel at a time.
class Pass {
 public:
  Pass(const WinogradTransforms& transforms, const Weights& weights, const ConvolutionProblem& problem)
      : transforms_(transforms),
        weights_(weights),
        panels_(weights.points),
        problem_(problem),
        tiling_(problem.window) {
    for (WindowAxis* axis : {&tiling_.axes[1], &tiling_.axes[2]}) {
      axis->stride = transforms.tile;
      axis->output = CeilDivide(axis->output, transforms.tile);
    }
  }

  void Run(const Context& context) const {
    const PanelLayout& layout = panels_.layout();
    const int64_t tiles = problem_.batch * Volume(tiling_, &WindowAxis::output), points = panels_.matrices();
    const int64_t inputs = panels_.depth(), threads = context.threads();

    // A task's points take half of the level-2 cache, but must be enough to repay reading the weights.
    const int64_t most_tiles =
        std::clamp(CoreCaches().level2 / 2 / (points * inputs * kFloatBytes), 2 * kFewestTiles, kMostTiles);
    int64_t tile_blocks = CeilDivide(tiles, most_tiles);
    tile_blocks = std::max(tile_blocks, std::min(RoundUp(tile_blocks, threads), tiles / kFewestTiles));
    const int64_t panel_blocks = std::min(layout.panels(), CeilDivide(threads, tile_blocks));
    const int64_t rows = CeilDivide(tiles, tile_blocks);

    // An odd number of lines keeps a tile's points out of each other's cache sets.
    const auto stride_for = [&](int64_t columns) { return RoundUp(rows * columns, kLineFloats) | kLineFloats; };
    const int64_t patch_stride = stride_for(inputs), sum_stride = stride_for(layout.width());
    const Scratch<float> scratch(context, points * (patch_stride + sum_stride) + inputs, context.threads());
    const double cycles = static_cast<double>(points * rows * inputs * CeilDivide(layout.panels(), panel_blocks)) *
                          layout.cycles_per_step();
    const int64_t most_direct = rows * transforms_.tile * transforms_.tile;
    const Scratch<const float*> windows(context, 2 * kTaps * most_direct, context.threads());
    const Scratch<float> direct_sums(context, most_direct * layout.width(), context.threads());
    context.ParallelFor(tile_blocks * panel_blocks, cycles, [&](Chunk chunk) {
      const PointMatrices patches = {scratch.data(chunk.thread), patch_stride};
      const PointMatrices sums = {patches.data + points * patch_stride, sum_stride};
      float* zeros = sums.data + points * sum_stride;
      std::fill_n(zeros, inputs, 0.0F);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const IndexRange own_tiles = PartOf(tiles, tile_blocks, task / panel_blocks);
        const IndexRange own_panels = PartOf(layout.panels(), panel_blocks, task % panel_blocks);
        DirectOutputs direct = {.table = windows.data(chunk.thread), .sums = direct_sums.data(chunk.thread)};
        TransformPatches(own_tiles, zeros, patches, direct);
        for (int64_t panel = own_panels.begin; panel < own_panels.end; ++panel) {
          Multiply(own_tiles.size(), patches, panel, panel + 1 < own_panels.end ? panel + 1 : own_panels.begin, sums);
          MultiplyDirectly(direct, panel);
          TransformSums(own_tiles, sums, direct, layout.Columns(panel));
        }
      }
    });
  }

 private:
  static constexpr int64_t kFewestTiles = 2 * PanelKernels::kTileRows, kMostTiles = 3 * kFewestTiles;

  // What screening has taken out of a task's tiles.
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

  template <class Body>
  void ForEachTile(IndexRange tiles, Body body) const {
    const int64_t across = tiling_.axes[2].output;
    OutputLine line(tiling_, tiles.begin / across);
    for (int64_t index = 0, column = tiles.begin % across; index < tiles.size(); ++index) {
      body(index, line, column);
      if (++column < across) continue;
      column = 0;
      line.Advance(tiling_);
    }
  }

  // How many of a tile's outputs along an axis are on the image.
  int64_t Extent(int axis, int64_t tile) const {
    return std::min<int64_t>(transforms_.tile, problem_.window.axes[axis].output - tile * transforms_.tile);
  }

  void TransformPatches(IndexRange tiles, const float* zeros, PointMatrices patches, DirectOutputs& direct) const {
    const int64_t inputs = panels_.depth(), tile = transforms_.tile, side = tile + 2;
    const float** windows = direct.table + kTaps * tiles.size() * tile * tile;  // As [output, tap].
    ForEachTile(tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = tiling_.axes;
      const int64_t z = Position(depth, line.depth, 0);
      const int64_t top = Position(height, line.height, 0), left = Position(width, column, 0);
      const float* pixels[WinogradTransforms::kWidestPatch * WinogradTransforms::kWidestPatch];
      const float** pixel = pixels;
      for (int64_t y = top; y < top + side; ++y) {
        for (int64_t x = left; x < left + side; ++x) {
          *pixel++ = IsOnImage(depth, z) && IsOnImage(height, y) && IsOnImage(width, x)
                         ? problem_.x + (((line.image * depth.input + z) * height.input + y) * width.input + x) * inputs
                         : zeros;
        }
      }
      transforms_.patch(pixels, inputs, patches.data + index * inputs, patches.stride);
      direct.of_tile[index] =
          transforms_.screen(pixels, weights_.gains.data(), inputs, Extent(1, line.height), Extent(2, column));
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

  void Multiply(int64_t rows, PointMatrices patches, int64_t panel, int64_t next_panel, PointMatrices sums) const {
    const int64_t inputs = panels_.depth(), columns = panels_.layout().Columns(panel).size();
    for (int64_t point = 0; point < panels_.matrices(); ++point) {
      const bool last = point + 1 == panels_.matrices();
      panels_.layout().kernels().multiply(
          {rows, columns, inputs, LeftRows{patches.data + point * patches.stride, inputs},
           Panel{panels_.Row(point, panel, 0), columns}, sums.data + point * sums.stride, columns, Epilogue{},
           panels_.Rows(last ? 0 : point + 1, last ? next_panel : panel, {0, inputs})});
    }
  }

  void MultiplyDirectly(const DirectOutputs& direct, int64_t panel) const {
    if (direct.count == 0) return;
    const int64_t inputs = panels_.depth(), columns = panels_.layout().Columns(panel).size();
    // A line of taps at a time, whose weights stay in the cache.
    for (int64_t tap = 0; tap < kTaps; tap += 3) {
      panels_.layout().kernels().multiply({direct.count, columns, inputs,
                                           LeftRows{.table = direct.table + tap * direct.count, .runs = 3},
                                           weights_.taps.From(0, panel, tap * inputs), direct.sums, columns,
                                           Epilogue{.residual = tap > 0 ? direct.sums : nullptr}});
    }
  }

  void TransformSums(IndexRange tiles, PointMatrices sums, const DirectOutputs& direct, IndexRange channels) const {
    const int64_t outputs = panels_.layout().columns(), side = transforms_.tile;
    const float* direct_sums = direct.sums;
    ForEachTile(tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = problem_.window.axes;
      const int64_t top = line.height * side, left = column * side;
      const int64_t pixel = ((line.image * depth.output + line.depth) * height.output + top) * width.output + left;
      const int64_t offset = pixel * outputs + channels.begin;
      const WinogradTransforms::Tile tile = {problem_.y + offset,
                                             Extent(1, line.height),
                                             Extent(2, column),
                                             width.output * outputs,
                                             outputs,
                                             problem_.epilogue.At(offset, channels.begin),
                                             direct.of_tile[index].direct,
                                             direct.of_tile[index].zero,
                                             direct_sums};
      transforms_.outputs(sums.data + index * channels.size(), sums.stride, channels.size(), tile);
      if (tile.direct != 0) direct_sums += std::popcount(tile.direct) * channels.size();
      for (int64_t row = 0; row < tile.rows; ++row) {
        ActivateUnlessClamped(problem_.epilogue.activation, tile.y + row * tile.row_stride, tile.columns,
                              channels.size(), outputs, panels_.layout().isa());
      }
    });
  }

  const WinogradTransforms& transforms_;
  const Weights& weights_;
  const Panels& panels_;
  const ConvolutionProblem& problem_;
  Window tiling_;  // Its outputs are tiles.
};

// The largest magnitude of each input channel's weights. As bits, which have the order of the numbers, with NaN last.
std::vector<float> LargestOfEachInput(const Filter& filter) {
  const int64_t depth = filter.inputs * kTaps;
  std::vector<int32_t> bits(depth);
  for (int64_t output = 0; output < filter.outputs; ++output) {
    const float* weights = filter.weights + output * depth;
    for (int64_t i = 0; i < depth; ++i) bits[i] = std::max(bits[i], std::bit_cast<int32_t>(weights[i]) & INT32_MAX);
  }
  std::vector<float> largest(filter.inputs);
  for (int64_t input = 0; input < filter.inputs; ++input) {
    largest[input] = std::bit_cast<float>(std::ranges::max(std::span(bits).subspan(input * kTaps, kTaps)));
  }
  return largest;
}

// The factor makes a magnitude overflow long before a product of transforms can. The floor does the same for the
// transform of a channel whose weights are tiny, and keeps the magnitude of every input but zero from underflowing.
std::vector<float> GainsOf(const Filter& filter) {
  std::vector<float> gains = LargestOfEachInput(filter);
  for (float& gain : gains) gain = std::max(gain, 0x1p-16F) * 0x1p24F;
  return gains;
}

// Whether the direct method has exact results that a program may rely on: the weights are short binary fractions, as
// those that count or subtract pixels are, or an output channel ignores some taps, as a causal or shifting one does.
bool IsDesigned(const Filter& filter) {
  const int64_t depth = filter.inputs * kTaps;
  for (int64_t output = 0; output < filter.outputs; ++output) {
    const float* weights = filter.weights + output * depth;
    int used_taps = 0;
    for (int64_t tap = 0; tap < kTaps; ++tap) {
      int64_t at = tap;
      while (at < depth && weights[at] == 0) at += kTaps;
      used_taps += at < depth;
    }
    if (used_taps != 0 && used_taps != kTaps) return true;
  }
  return std::all_of(filter.weights, filter.weights + filter.outputs * depth,
                     [](float weight) { return std::trunc(weight * 256) == weight * 256; });
}

class Winograd final : public ConvolutionMethod {
 public:
  Winograd(const Context& context, const WinogradTransforms& transforms, const Filter& filter, std::vector<float> gains,
           Isa isa)
      : transforms_(transforms),
        weights_{{Points(transforms), filter.inputs, filter.outputs, isa, Storage::kFloat32, Outliving(context)},
                 {1, kTaps * filter.inputs, filter.outputs, isa, Storage::kFloat32, Outliving(context)},
                 std::move(gains)} {
    constexpr int64_t kInputs = 16, kStride = PanelKernels::kMostColumns;
    const PanelLayout& layout = weights_.points.layout();
    const MatrixView matrix = {filter.weights, filter.inputs * kTaps, filter.outputs, 1, filter.inputs * kTaps};
    ForEachBlock(context, layout, 1, filter.inputs, kInputs, [&](int64_t /*matrix*/, int64_t panel, IndexRange inputs) {
      const MatrixView block = Block(matrix, {inputs.begin * kTaps, inputs.end * kTaps}, layout.Columns(panel));
      alignas(kAlignment) float buffer[kInputs][kTaps * kStride];
      layout.kernels().pack(block, buffer[0], kStride);
      for (int64_t input = inputs.begin; input < inputs.end; ++input) {
        const float* taps = buffer[input - inputs.begin];
        transforms_.filter(taps, kStride, block.columns, weights_.points.Row(0, panel, input),
                           filter.inputs * filter.outputs);
        layout.kernels().pack({taps, kTaps, block.columns, kStride}, weights_.taps.Row(0, panel, input),
                              filter.inputs * block.columns);
      }
    });
  }

  void Run(const Context& context, const ConvolutionProblem& problem) const override {
    Pass(transforms_, weights_, problem).Run(context);
  }

  const Panels* panels() const override { return &weights_.points; }
  bool WorksInStrips() const override { return false; }
  const char* Name() const override { return transforms_.tile == 2 ? "Winograd F(2, 3)" : "Winograd F(4, 3)"; }
  int64_t WeightBytes() const override { return weights_.points.bytes(); }

 private:
  const WinogradTransforms& transforms_;
  Weights weights_;
};

// The cheapest transforms for an image, or null if none beats the direct method.
const WinogradTransforms* Choose(const Filter& filter, const Window& window, Isa isa, FilterPrecision precision) {
  constexpr int64_t kUnknownSide = 32;
  const auto side = [&](int axis) { return window.axes[axis].output > 0 ? window.axes[axis].output : kUnknownSide; };
  const auto inputs = static_cast<double>(filter.inputs), outputs = static_cast<double>(filter.outputs);

  // In multiply-adds. While a weight comes from memory, there is time to use it about this often.
  constexpr double kUsesPerFetch = 16;
  // What transforming one point of one channel costs.
  constexpr double kTransformCost = 10;
  const auto cost = [&](int64_t tile, double points, double transform_cost) {
    const double tiles =
        static_cast<double>(CeilDivide(side(1), tile)) * static_cast<double>(CeilDivide(side(2), tile));
    return points * (std::max(tiles, kUsesPerFetch) * inputs * outputs + tiles * (inputs + outputs) * transform_cost);
  };
  // Weights may grow by a fixed allowance, or by as much as the images take anyway.
  const double allowance = precision.narrow ? 0 : 1 << 19;
  const double most_growth =
      std::max(allowance, static_cast<double>(side(1)) * static_cast<double>(side(2)) * (inputs + outputs));

  const WinogradTransforms* best = nullptr;
  // The transforms need all of float32, so they compete with a direct method that pairs make twice as fast.
  const bool paired = precision.precision == Precision::kBfloat16 && MultipliesPairs(isa);
  double least_cost = (paired ? 0.45 : 0.85) * cost(1, kTaps, 0);
  const auto& kernels = Kernels<WinogradKernels>(isa);
  for (const WinogradTransforms* transforms : {&kernels.by_two, &kernels.by_four}) {
    const auto points = static_cast<double>(Points(*transforms));
    const double own_cost = cost(transforms->tile, points, kTransformCost);
    if ((points - kTaps) * inputs * outputs > most_growth || own_cost >= least_cost) continue;
    best = transforms;
    least_cost = own_cost;
  }
  return best;
}

}  // namespace

std::unique_ptr<ConvolutionMethod> PackWinograd(const Context& context, const Filter& filter, const Window& window,
                                                Isa isa, FilterPrecision precision) {
  const auto suits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  const auto whole_vectors = [&](int64_t channels) {
    return channels > 0 && channels % Kernels<PanelKernels>(isa).lanes == 0;
  };
  if (filter.groups != 1 || filter.taps != kTaps || !suits(window.axes[1]) || !suits(window.axes[2]) ||
      !whole_vectors(filter.inputs) || !whole_vectors(filter.outputs)) {
    return nullptr;
  }
  const WinogradTransforms* transforms = Choose(filter, window, isa, precision);
  if (transforms == nullptr || IsDesigned(filter)) return nullptr;
  std::vector<float> gains = GainsOf(filter);
  if (!std::ranges::all_of(gains, [](float gain) { return std::isfinite(gain); })) return nullptr;
  return std::make_unique<Winograd>(context, *transforms, filter, std::move(gains), isa);
}

}  // namespace ortolan
