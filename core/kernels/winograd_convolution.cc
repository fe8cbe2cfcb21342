#include <algorithm>
#include <atomic>
#include <optional>

#include "base/lasting_heap.h"
#include "kernels/convolution_method.h"
#include "kernels/panels.h"
#include "kernels/window_geometry.h"
#include "kernels/winograd_kernels.h"

namespace ortolan {
namespace {

constexpr int64_t kTaps = 9;
constexpr int64_t kLineFloats = kAlignment / kFloatBytes;

int64_t Points(const WinogradTransforms& transforms) { return int64_t{transforms.tile + 2} * (transforms.tile + 2); }

// One call. A task transforms the patches of some tiles, then multiplies and transforms back a panel at a time.
class Pass {
 public:
  Pass(const WinogradTransforms& transforms, const Panels& panels, const ConvolutionProblem& problem)
      : transforms_(transforms), panels_(panels), problem_(problem), tiling_(problem.window) {
    for (WindowAxis* axis : {&tiling_.axes[1], &tiling_.axes[2]}) {
      axis->stride = transforms.tile;
      axis->output = CeilDivide(axis->output, transforms.tile);
    }
  }

  // Returns whether every sum was finite.
  bool Run(const Context& context) const {
    const PanelLayout& layout = panels_.layout();
    const int64_t tiles = problem_.batch * Volume(tiling_, &WindowAxis::output), points = panels_.matrices();
    const int64_t inputs = panels_.depth(), threads = context.threads();

    // A task's points take half of the level-2 cache, but must be enough to repay reading the weights.
    constexpr int64_t kFewestTiles = 2 * PanelKernels::kTileRows;
    const int64_t most_tiles =
        std::clamp(CoreCaches().level2 / 2 / (points * inputs * kFloatBytes), 2 * kFewestTiles, 3 * kFewestTiles);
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
    std::atomic<bool> finite = true;
    context.ParallelFor(tile_blocks * panel_blocks, cycles, [&](Chunk chunk) {
      const PointMatrices patches = {scratch.data(chunk.thread), patch_stride};
      const PointMatrices sums = {patches.data + points * patch_stride, sum_stride};
      float* zeros = sums.data + points * sum_stride;
      std::fill_n(zeros, inputs, 0.0F);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        const IndexRange own_tiles = PartOf(tiles, tile_blocks, task / panel_blocks);
        const IndexRange own_panels = PartOf(layout.panels(), panel_blocks, task % panel_blocks);
        TransformPatches(own_tiles, zeros, patches);
        for (int64_t panel = own_panels.begin; panel < own_panels.end; ++panel) {
          Multiply(own_tiles.size(), patches, panel, panel + 1 < own_panels.end ? panel + 1 : own_panels.begin, sums);
          if (!TransformSums(own_tiles, sums, layout.Columns(panel))) finite.store(false, std::memory_order_relaxed);
        }
      }
    });
    return finite;
  }

 private:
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

  void TransformPatches(IndexRange tiles, const float* zeros, PointMatrices patches) const {
    const int64_t inputs = panels_.depth(), side = transforms_.tile + 2;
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
    });
  }

  void Multiply(int64_t rows, PointMatrices patches, int64_t panel, int64_t next_panel, PointMatrices sums) const {
    const int64_t inputs = panels_.depth(), columns = panels_.layout().Columns(panel).size();
    for (int64_t point = 0; point < panels_.matrices(); ++point) {
      const bool last = point + 1 == panels_.matrices();
      panels_.layout().kernels().multiply(
          {rows, columns, inputs, LeftRows{patches.data + point * patches.stride, inputs},
           Panel{panels_.Row(point, panel, 0), columns}, sums.data + point * sums.stride, columns, Finish{},
           panels_.Rows(last ? 0 : point + 1, last ? next_panel : panel, {0, inputs})});
    }
  }

  bool TransformSums(IndexRange tiles, PointMatrices sums, IndexRange channels) const {
    const int64_t outputs = panels_.layout().columns(), side = transforms_.tile;
    bool finite = true;
    ForEachTile(tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = problem_.window.axes;
      const int64_t top = line.height * side, left = column * side;
      const int64_t pixel = ((line.image * depth.output + line.depth) * height.output + top) * width.output + left;
      const int64_t offset = pixel * outputs + channels.begin;
      const WinogradTransforms::Tile tile = {problem_.y + offset,
                                             std::min(side, height.output - top),
                                             std::min(side, width.output - left),
                                             width.output * outputs,
                                             outputs,
                                             FinishAt(problem_.epilogue, offset, channels.begin)};
      finite &= transforms_.outputs(sums.data + index * channels.size(), sums.stride, channels.size(), tile);
      for (int64_t row = 0; row < tile.rows; ++row) {
        ActivateUnlessClamped(problem_.epilogue.activation, tile.y + row * tile.row_stride, tile.columns,
                              channels.size(), outputs, panels_.layout().isa());
      }
    });
    return finite;
  }

  const WinogradTransforms& transforms_;
  const Panels& panels_;
  const ConvolutionProblem& problem_;
  Window tiling_;  // Its outputs are tiles.
};

class Winograd final : public ConvolutionMethod {
 public:
  Winograd(const Context& context, const WinogradTransforms& transforms, const Filter& filter, Isa isa)
      : transforms_(transforms),
        panels_(Points(transforms), filter.inputs, filter.outputs, isa, Storage::kFloat32, Outliving(context)) {}

  // Returns whether the weights are finite.
  bool Pack(const Context& context, const Filter& filter) {
    constexpr int64_t kInputs = 16, kStride = PanelKernels::kMostColumns;
    const PanelLayout& layout = panels_.layout();
    const MatrixView matrix = {filter.weights, filter.inputs * kTaps, filter.outputs, 1, filter.inputs * kTaps};
    std::atomic<bool> finite = true;
    ForEachBlock(context, layout, 1, filter.inputs, kInputs, [&](int64_t /*matrix*/, int64_t panel, IndexRange inputs) {
      const MatrixView block = Block(matrix, {inputs.begin * kTaps, inputs.end * kTaps}, layout.Columns(panel));
      alignas(kAlignment) float taps[kInputs][kTaps * kStride];
      layout.kernels().pack(block, taps[0], kStride);
      for (int64_t input = inputs.begin; input < inputs.end; ++input) {
        if (!transforms_.filter(taps[input - inputs.begin], kStride, block.columns, panels_.Row(0, panel, input),
                                filter.inputs * filter.outputs)) {
          finite.store(false, std::memory_order_relaxed);
        }
      }
    });
    return finite;
  }

  // The transforms would spread a NaN or an infinity over its whole tile, so such an image is done again directly.
  void Run(const Context& context, const ConvolutionProblem& given) const override {
    const int64_t inputs = panels_.depth(), outputs = panels_.layout().columns();
    Epilogue epilogue = given.epilogue;
    std::optional<Scratch<float>> residual;
    if (epilogue.residual == given.y) {
      const int64_t size = given.batch * Volume(given.window, &WindowAxis::output) * outputs;
      epilogue.residual = residual.emplace(context, size).data();
      context.ParallelFor(size, 0.2, [&](Chunk chunk) {
        std::copy_n(given.y + chunk.begin, chunk.size(), residual->data() + chunk.begin);
      });
    }
    const ConvolutionProblem problem = {given.x, given.batch, given.window, given.y, epilogue, given.next};
    if (Pass(transforms_, panels_, problem).Run(context)) return;

    const Scratch<float> weights(context, outputs * inputs * kTaps);
    RestoreWeights(context, weights.data());
    PackDirect(context, {weights.data(), 1, outputs, inputs, kTaps}, panels_.layout().isa())->Run(context, problem);
  }

  const Panels* panels() const override { return &panels_; }
  bool WorksInStrips() const override { return false; }
  const char* Name() const override { return transforms_.tile == 2 ? "Winograd F(2, 3)" : "Winograd F(4, 3)"; }
  int64_t WeightBytes() const override { return panels_.bytes(); }

 private:
  // Gives back the filter, to within rounding.
  void RestoreWeights(const Context& context, float* weights) const {
    const PanelLayout& layout = panels_.layout();
    const int64_t inputs = panels_.depth(), side = transforms_.tile + 2;
    std::fill_n(weights, layout.columns() * inputs * kTaps, 0.0F);
    ForEachBlock(context, layout, 1, inputs, 16, [&](int64_t /*matrix*/, int64_t panel, IndexRange rows) {
      const IndexRange outputs = layout.Columns(panel);
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        for (int64_t point = 0; point < side * side; ++point) {
          const float factor = transforms_.inverse[tap / 3][point / side] * transforms_.inverse[tap % 3][point % side];
          if (factor == 0) continue;
          const float* value = panels_.Row(point, panel, rows.begin);
          for (int64_t input = rows.begin; input < rows.end; ++input) {
            for (int64_t output = outputs.begin; output < outputs.end; ++output) {
              weights[(output * inputs + input) * kTaps + tap] += factor * *value++;
            }
          }
        }
      }
    });
  }

  const WinogradTransforms& transforms_;
  Panels panels_;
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
  if (transforms == nullptr) return nullptr;
  auto method = std::make_unique<Winograd>(context, *transforms, filter, isa);
  if (!method->Pack(context, filter)) return nullptr;
  return method;
}

}  // namespace ortolan
