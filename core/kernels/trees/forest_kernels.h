#pragma once

// The kernels of TreeTops, which forest_tops.h explains.

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Quantises a feature to a column of bytes. A row's bin is the number of cuts below its key, minus 128. There are up to
// 255 cuts, stored as a complete binary search tree in breadth-first order, from index 1:
//
//    index   0  1   2   3   4   5   6   7
//    cut     -  c4  c2  c6  c1  c3  c5  c7      for c1 < c2 < ... < c7
struct Binning {
  uint32_t feature;
  int32_t missing_key;
  uint32_t levels;
  uint32_t first_cut;  // Where index 0 of the search tree is.
};

// Rows in state `from` whose bin is above the threshold go to state `to`. Each of these three is a byte, repeated four
// times so that a 32-bit broadcast fills a vector with it.
struct Transition {
  uint32_t column_start;
  int32_t threshold, from, to;
};

struct StateMachine {
  const Transition* transitions;
  int64_t transition_count;
  const uint32_t* outcomes;  // One for each state.
  int64_t states;
};

struct ForestKernels {
  static constexpr int64_t kColumnBytes = 512;
  // Kernels work on whole vectors of bytes, so their results need room for a multiple of this many rows.
  static constexpr int64_t kRowMultiple = 64;
  // Kernels read a table up to the next power of two, and at least this many entries.
  static constexpr uint32_t kLeastTable = 32;

  int vector_bytes;

  // Fills a column for each binning, in an order of rows that only these kernels know. Keys and cuts are signed.
  void (*bin)(const Binning* binnings, int64_t count, const uint32_t* cuts, const float* x, int64_t rows,
              int64_t row_size, int8_t* columns);

  // Each row starts in state 0 and takes the transitions in order. The outcome of its final state is stored, or added
  // to a float.
  void (*run)(const StateMachine& machine, const int8_t* columns, int64_t rows, bool add, void* results);
};

}  // namespace ortolan
