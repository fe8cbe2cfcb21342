#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/gemm.h"

namespace ortolan {

// Rows of a left-hand side, read where they lie.
struct LeftRows {
  const float* data = nullptr;
  int64_t stride = 0;

  // Instead of those, each row may be pieced together from equally long runs, which start at table[run][row].
  const float* const* table = nullptr;
  int64_t runs = 1;
};

// A strip of a right-hand side that is a few vectors wide. Its rows are read in whole vectors, even past their end.
struct Panel {
  const void* data = nullptr;
  int64_t stride = 0;
  Storage storage = Storage::kFloat32;  // A panel of 16-bit values must reach into the last vector of the widest.
  bool transposed = false;  // Floats, with `stride` between dense columns. For PanelKernels::kMostTransposingRows.
};

// Memory that will soon be read.
struct Upcoming {
  const void* data = nullptr;
  int64_t bytes = 0;
};

// c = epilogue(a b), for at least one row and one column. Except in Storage::kColumns, each sum takes its products one
// by one along the depth, so its bits depend on no other row or column.
struct PanelProduct {
  int64_t rows, columns;
  int64_t run_depth;  // The whole depth is this many for each run of `a`.
  LeftRows a;
  Panel b;
  float* c;
  int64_t c_stride;
  Epilogue epilogue;
  Upcoming upcoming;             // Brought into the level-2 cache at an even pace during the product.
  const float* start = nullptr;  // Dense sums over an earlier part of the depth, which these go on from; or null.
};

struct PanelKernels {
  // Products run fastest on a multiple of this many rows.
  static constexpr int kTileRows = 6;
  // Up to this many rows read a transposed panel where it lies. More repay packing it.
  static constexpr int kMostTransposingRows = 2;
  // On any instruction set.
  static constexpr int kMostLanes = 16, kMostColumns = 64;

  int lanes;
  int widest_panel;

  void (*multiply)(const PanelProduct& product);

  // Copies a matrix into dense rows that are `stride` apart.
  void (*pack)(const MatrixView& matrix, float* to, int64_t stride);
};

// For a panel in Storage::kColumns, whose stride is then that of its columns. Vectors run along the depth.
struct ThinKernels {
  static constexpr int kMostColumns = 4;

  void (*multiply)(const PanelProduct& product);
};

}  // namespace ortolan
