#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue.h"

// Depthwise convolutions that load each input once for all the outputs of a row. The weights of 3 by 3 and 5 by 5
// filters stay in registers.
namespace ortolan {

// Neighbouring outputs in one or two rows.
struct SquareRun {
  static constexpr int kMostRows = 2, kMostLines = 7;

  int rows;  // With two, the vertical stride equals the horizontal one.
  int64_t pixels, channels;
  int64_t step;                    // From one pixel of x or y to the next, and from one tap to the next.
  int64_t row_step;                // From one row of y to the next.
  const float* lines[kMostLines];  // The start of each line under the kernels, or null for padding.
  int64_t first, width;            // Where in a line the first window starts, and how long a line is.
  const float* weights;
  float* y;
  Epilogue epilogue;  // Without a scale.
};

// Outputs of one row that are a dilation apart, for a filter of any size with a stride of 1. Positions along a line
// count dilations too.
struct RectangleRun {
  static constexpr int kMostLines = 32;

  int64_t pixels, channels;
  int64_t step;      // From one position of x or y to the next.
  int64_t tap_step;  // From one tap's weights to the next's.
  int64_t height, taps;
  const float* lines[kMostLines];  // As in SquareRun, like the members below.
  int64_t first, width;
  const float* weights;
  float* y;
  Epilogue epilogue;
};

struct SquareKernels {
  // For kernels of size 3 and 5, and strides of 1 and 2 along the line.
  void (*convolve[2][2])(const SquareRun& run);
  void (*convolve_rectangle)(const RectangleRun& run);
};

}  // namespace ortolan
