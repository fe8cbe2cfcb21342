#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Some rows of an integer product, at most one panel of columns wide: c = a (b - zeros). Sums wrap around.
struct IntegerPanel {
  const int16_t* a;  // Dense rows, and one element more, of any value. None is beyond 255 in size.
  const uint8_t* b;
  bool b_is_signed;
  const int32_t* zeros;  // One for each column of b.
  int32_t* c;
  int64_t rows, depth, columns;
  int64_t stride;  // Between the rows of b, and those of c.
};

struct IntegerProductKernels {
  int64_t panel_columns;
  // `scratch` has room for panel_columns for every two of the depth, rounded up.
  void (*multiply)(const IntegerPanel& panel, uint32_t* scratch);
};

}  // namespace ortolan
