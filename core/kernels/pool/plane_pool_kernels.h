#pragma once

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/dispatch.h"

namespace ortolan {

// Dense images of one channel, under a small window without dilation whose stride along a line is 1 or 2.
struct PlanePool {
  // Positions along an axis.
  struct Bounds {
    int64_t begin, end;
  };
  static constexpr int64_t kLongestLine = 4000;  // With its padding.

  WindowAxis rows, columns;
  bool averages;
  Bounds counted_rows, counted_columns;  // What an average is divided by.
  const float* x;
  float* y;
};

struct PlanePoolKernels {
  // Output lines are numbered through all images.
  using Kernel = void (*)(const PlanePool& pool, int64_t first_line, int64_t lines);

  Kernel sum, max;
};

}  // namespace ortolan
