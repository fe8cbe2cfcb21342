#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue.h"

// Depthwise convolution by 3 by 3 and 5 by 5 filters, whose weights are kept in registers.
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

struct SquareKernels {
  // For kernels of size 3 and 5, and strides of 1 and 2 along the line.
  void (*convolve[2][2])(const SquareRun& run);
};

}  // namespace ortolan
