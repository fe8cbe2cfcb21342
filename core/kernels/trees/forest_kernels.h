#pragma once

// What TreeTops asks of each instruction set.

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Turns a feature into a column of bytes: how many of up to 255 cuts lie below its key, less 128.
struct Binning {
  uint32_t feature;
  int32_t missing_key;
  uint32_t levels;
  uint32_t first_cut;  // Of a complete search tree, whose level i starts 2^i after this.
};

// Rows in state `from` whose bin is above the threshold pass to state `to`. Each byte is there four times.
struct Move {
  uint32_t column_start;
  int32_t threshold, from, to;
};

struct Sweep {
  const Move* moves;
  int64_t move_count;
  const uint32_t* outcomes;  // One for each state.
  int64_t states;
};

struct ForestKernels {
  static constexpr int64_t kColumnBytes = 512;
  // Kernels work on whole vectors of bytes, so their results need room for a multiple of this many rows.
  static constexpr int64_t kRowMultiple = 64;
  // A table can be read up to the next power of two, and at least this far.
  static constexpr uint32_t kLeastTable = 32;

  int vector_bytes;

  // Fills a column for each binning, in an order of rows that only these kernels know. Keys and cuts are signed.
  void (*bin)(const Binning* binnings, int64_t count, const uint32_t* cuts, const float* x, int64_t rows,
              int64_t row_size, int8_t* columns);

  // Each row starts in state 0 and takes the moves in order. Its outcome is stored, or added to a float.
  void (*sweep)(const Sweep& sweep, const int8_t* columns, int64_t rows, bool add, void* results);
};

}  // namespace ortolan
