#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Weights that a kernel with two words in a step cannot take there: four for each column of one vector, all for inputs
// in one block of a run.
struct Int8Remainder {
  static constexpr int kInputs = 16;

  uint32_t run, block;
};

// Those of a panel: vector v has the ones from starts[v] to starts[v + 1].
struct Int8Remainders {
  const Int8Remainder* list;
  const int8_t* contents;  // Two vectors for each: where in the block its inputs are, and its weights.
  const size_t* starts;
};

// Some rows of unsigned bytes times a panel of weights. A row is pieced together from runs, such as a window's taps.
struct Int8Panel {
  const uint8_t* x;
  const int64_t *rows, *runs;  // A run of a row starts at x + rows[row] + runs[run].
  int64_t row_count, run_count;
  int64_t run_words;  // Of four inputs each.
  // [run, word, column], where a word holds four int8. For depthwise, [run, column], of one int16 in each word.
  const uint32_t* weights;
  Int8Remainders remainders;
  int vectors;     // How wide the panel is.
  uint32_t* sums;  // In rows that are as long as the widest panel.
  // Brought into the level-2 cache at an even pace.
  const uint32_t* upcoming;
  int64_t upcoming_words;
};

// A real number becomes clamp(round(x), low, high) + zero, in a byte.
struct Requantization {
  float low, high;
  int32_t zero;
};

// What becomes of a panel's sums.
struct Int8Finish {
  const uint32_t* sums;
  int64_t rows, columns, stride;

  // Arrays by column start at the filter's first. Int8Filter says how these make a sum exact.
  int64_t first_column;
  const uint32_t *shifts, *totals;
  const uint32_t *weight_zeros, *row_sums;  // Where the first is null, the second is not read.
  uint32_t input_zero;
  // A sum becomes ((sum + offset) input_scale weight_scale + bias) / divisor. A null array counts as zeros.
  const int32_t* offsets;
  const float *weight_scales, *bias;
  float input_scale, divisor;

  void* y;
  const void* residual;  // Of the type and layout of y, or null.

  // For floats, only the bounds count.
  Requantization result;
  // With a residual of bytes: total(own_factor result + residual_factor ((residual ^ flip) - residual_zero)).
  float own_factor, residual_factor;
  uint32_t residual_flip, residual_zero;
  Requantization total;
};

struct Int8Kernels {
  static constexpr auto kTables = kInt8Tables;
  // Products run fastest on a multiple of this many rows.
  static constexpr int kTileRows = 12;
  // The sums of a band of so many rows, 15 KiB at most, stay in the level-1 cache until they are finished.
  static constexpr int kMostRows = 5 * kTileRows;
  // On any instruction set.
  static constexpr int kMostLanes = 16, kMostVectors = 4, kMostColumns = kMostVectors * kMostLanes;

  int lanes, widest_panel;
  // `multiply` takes this much from each unsigned byte.
  int unsigned_shift;
  // A run is a multiple of this many words. With two, `multiply` sums in int16: see int8_outliers.h.
  int step_words;

  void (*multiply)(const Int8Panel& panel);
  // In steps of one word, which never overflow. Takes no remainders.
  void (*multiply_by_words)(const Int8Panel& panel);
  // Each column has an input of its own, in the byte after that of the one before. Reads whole vectors of them.
  void (*depthwise)(const Int8Panel& panel);

  void (*to_integers)(const Int8Finish& finish);
  void (*to_floats)(const Int8Finish& finish);
  void (*to_bytes)(const Int8Finish& finish);

  // Of x / scale, where NaN takes the lowest level.
  void (*quantize)(const float* x, float scale, Requantization to, uint8_t* y, int64_t count);
};

}  // namespace ortolan
