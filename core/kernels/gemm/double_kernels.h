#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// c = a b, or c += a b, for at least one row and for one panel of columns. All rows are dense, and those of `b` are
// read in whole vectors, even past their end.
struct DoubleProduct {
  int64_t rows, columns, depth;
  const double* a;
  int64_t a_stride;
  const double* b;
  int64_t b_stride;
  double* c;
  int64_t c_stride;
  bool adds;
};

struct DoubleKernels {
  static constexpr int kTileRows = 6;
  static constexpr int kMostColumns = 32;  // On any instruction set. Each one's panel divides this.

  int lanes, panel_columns;

  void (*multiply)(const DoubleProduct& product);
  // Copies `rows` dense rows to lie `panel_columns` apart, with zeros up to a whole vector.
  void (*pack)(const double* from, int64_t stride, int64_t rows, int64_t columns, double* to);
};

}  // namespace ortolan
