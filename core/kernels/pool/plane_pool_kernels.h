#pragma once

#include <cstdint>

#include "kernels/conv/window.h"
#include "kernels/dispatch.h"

namespace ortolan {

// Pooling of dense images of one channel, with a small window without dilation whose stride along a line is 1 or 2. It
// takes two passes. For a maximum over 3 by 3, with padding 1 and stride 2:
//
//    input lines     1 5 2 0
//                    4 1 1 7
//                    0 2 3 1
//    pass 1        - 4 5 3 7 -      down the columns, into a padded line
//    pass 2          5   7          along that line
struct PlanePool {
  // Positions along an axis.
  struct Bounds {
    int64_t begin, end;
  };
  static constexpr int64_t kLongestLine = 4000;  // With its padding.

  WindowAxis rows, columns;
  bool averages;
  Bounds counted_rows, counted_columns;  // An average is divided by the number of taps within these bounds.
  const float* x;
  float* y;
};

struct PlanePoolKernels {
  // Output lines are numbered through all images.
  using Kernel = void (*)(const PlanePool& pool, int64_t first_line, int64_t lines);

  Kernel sum, max;
};

}  // namespace ortolan
