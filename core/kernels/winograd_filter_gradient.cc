// A tile of the convolution is outputs(filter(w) * patch(x)), point by point, and each transform is linear. So the
// gradient of w is the transposed `filter` of the sum, over all tiles, of patch(x) * the transposed `outputs` of dy.

#include <algorithm>
#include <atomic>

#include "kernels/filter_gradient_blocks.h"
#include "kernels/small_product.h"
#include "kernels/window_geometry.h"
#include "kernels/winograd_kernels.h"

namespace ortolan {
namespace {

constexpr int64_t kTile = 4, kPatch = kTile + 2, kPoints = kPatch * kPatch, kTaps = 9;
constexpr int64_t kMostChannels = 64, kMostTiles = 48;
constexpr float kZeros[kMostChannels] = {};

struct Image {
  const float* data;
  int64_t height, width, channels;

  // Points at each pixel of a square, or at zeros.
  void Square(int64_t image, int64_t top, int64_t left, int64_t side, const float** pixels) const {
    for (int64_t y = top; y < top + side; ++y) {
      for (int64_t x = left; x < left + side; ++x) {
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        *pixels++ = inside ? data + ((image * height + y) * width + x) * channels : kZeros;
      }
    }
  }
};

}  // namespace

bool DifferentiateFilterByWinograd(const Context& context, const FilterGradientProblem& problem, Isa isa) {
  const WindowAxis &depth = problem.window.axes[0], &height = problem.window.axes[1], &width = problem.window.axes[2];
  const auto suits = [](const WindowAxis& axis) { return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (problem.groups != 1 || depth.kernel != 1 || depth.stride != 1 || depth.pad_before != 0 ||
      depth.input != depth.output || !suits(height) || !suits(width) ||
      problem.inputs % PanelKernels::kMostLanes != 0 || problem.outputs % PanelKernels::kMostLanes != 0) {
    return false;
  }
  const int64_t down = CeilDivide(height.output, kTile), across = CeilDivide(width.output, kTile);
  const int64_t tiles = problem.batch * depth.output * down * across;
  // In multiply-adds for each pair of channels. Transforms add half to a tile, and the last one costs a few tiles.
  constexpr int64_t kTileCost = kPoints * 3 / 2, kTilesOfLastTransform = 16;
  if (kTileCost * (tiles + kTilesOfLastTransform) >=
      kTaps * problem.batch * Volume(problem.window, &WindowAxis::output)) {
    return false;
  }

  const auto& kernels = Kernels<WinogradKernels>(isa);
  const auto pack = Kernels<PanelKernels>(isa).pack;
  const int64_t outputs = std::min(problem.outputs, kMostChannels), inputs = std::min(problem.inputs, kMostChannels);
  const int64_t x_stride = ScratchStride(kMostTiles * inputs), dy_stride = ScratchStride(kMostTiles * outputs);
  const int64_t sum_stride = ScratchStride(outputs * inputs);
  const Scratch<float> scratch(context, kPoints * (x_stride + dy_stride + sum_stride) + dy_stride, context.threads());
  const FilterBlocking blocking = {outputs, inputs, tiles, 3 * kMostTiles,
                                   static_cast<double>(kTileCost * outputs * inputs) / 32};
  std::atomic<bool> finite = true;
  SumFilterBlocks(context, problem, blocking, isa, [&](const FilterBlock& block) {
    float *x_points = scratch.data(block.thread), *dy_points = x_points + kPoints * x_stride;
    float *sums = dy_points + kPoints * dy_stride, *transposed = sums + kPoints * sum_stride;
    const Image x = {problem.x + block.inputs.begin, height.input, width.input, problem.inputs};
    const Image dy = {problem.dy + block.outputs.begin, height.output, width.output, problem.outputs};
    const int64_t rows = block.outputs.size(), columns = block.inputs.size();
    for (int64_t part = 0, parts = CeilDivide(block.terms.size(), kMostTiles); part < parts; ++part) {
      context.CheckStop();
      const IndexRange own = PartOf(block.terms.size(), parts, part);
      for (int64_t index = 0; index < own.size(); ++index) {
        const int64_t tile = block.terms.begin + own.begin + index, image = tile / across / down;
        const int64_t top = tile / across % down * kTile, left = tile % across * kTile;
        const float* pixels[kPoints];
        x.Square(image, top - height.pad_before, left - width.pad_before, kPatch, pixels);
        kernels.by_four.patch(pixels, columns, x_points + index * columns, x_stride);
        dy.Square(image, top, left, kTile, pixels);
        kernels.outputs_transposed(pixels, rows, dy_points + index * rows, dy_stride);
      }
      for (int64_t point = 0; point < kPoints; ++point) {
        pack({dy_points + point * dy_stride, rows, own.size(), 1, rows}, transposed, kMostTiles);
        Multiply({rows, columns, own.size(), transposed, kMostTiles, x_points + point * x_stride, columns,
                  sums + point * sum_stride, columns, part > 0},
                 isa);
      }
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (!kernels.filter_transposed(sums + row * columns, sum_stride, columns, block.sums + row * block.stride)) {
        finite.store(false, std::memory_order_relaxed);
      }
    }
  });
  return finite;
}

}  // namespace ortolan
