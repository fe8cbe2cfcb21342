#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/finish.h"

namespace ortolan {

// Winograd's F(m x m, 3 x 3) gets a tile of m by m outputs from a patch of m + 2 by m + 2 inputs with one product for
// each point of the patch. A transform takes whole vectors of channels, and keeps points `point_stride` apart.
struct WinogradTransforms {
  static constexpr int kWidestPatch = 6;

  // A tile of outputs, which the image's edge may cut short.
  struct Tile {
    float* y;
    int64_t rows, columns;
    int64_t row_stride, column_stride;
    Finish finish;
  };

  int tile;

  // Takes the transformed points along one axis of a filter back to its taps.
  float inverse[3][kWidestPatch];

  // The last two return whether all that they computed is finite.
  void (*patch)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  bool (*filter)(const float* taps, int64_t tap_stride, int64_t channels, float* points, int64_t point_stride);
  bool (*outputs)(const float* points, int64_t point_stride, int64_t channels, const Tile& tile);
};

struct WinogradKernels {
  WinogradTransforms by_two, by_four;

  // The transposes of two of by_four's transforms, which give a filter's gradient. Taps are `channels` apart.
  void (*outputs_transposed)(const float* const* pixels, int64_t channels, float* points, int64_t point_stride);
  bool (*filter_transposed)(const float* points, int64_t point_stride, int64_t channels, float* taps);
};

}  // namespace ortolan
