#pragma once

// What Attend asks of each instruction set. All methods do the very same arithmetic for a row, so that the choice among
// them and the division among threads change no bit:
//
// 1. Keys fall into tiles that begin at multiples of kKeyTile.
// 2. Each tile gives a partial result, relative to its own largest score. Every sum in it takes its terms one by one.
// 3. The partial results are merged from the first tile to the last. One whose keys are all hidden changes nothing.

#include <cstdint>

#include "kernels/attention/attention.h"
#include "kernels/dispatch.h"

namespace ortolan {

// Keys are taken this many at a time. Their scores for the widest panel take 24 KiB, and stay in the level 1 cache.
inline constexpr int64_t kKeyTile = 128;
// The panels of a block reuse each tile of keys and values while it is in the cache. Every panel width divides this.
inline constexpr int64_t kMostRowsPerBlock = 192;

struct KeyRange {
  int64_t begin, end;
};

// One query of one head.
struct AttentionRow {
  const float* query;
  const float* mask;  // Or null.
  float* output;
  KeyRange keys;  // What it sees. Neither end falls from one row to the next.
};

// Memory that is worth fetching ahead of its use.
struct RowSpan {
  const float* first;
  int64_t rows, stride, columns;
};

// Rows that share a key head, and the keys to take now.
struct AttentionBlock {
  const AttentionRow* rows;
  int64_t row_count;
  const float *key, *value;
  KeyRange keys;
  bool partial;         // Whether the keys are of one tile, and the outputs its partial results as in lean_attention.h.
  RowSpan upcoming[4];  // What this thread will probably touch after the last tile.
};

// One way to compute a block.
struct AttentionMethod {
  int64_t (*scratch_floats)(const AttentionProblem& problem, int64_t rows);
  void (*attend)(const Context& context, const AttentionProblem& problem, const AttentionBlock& block, float* scratch);
};

// Vectors run across the rows. Takes any strides.
struct PanelAttention : AttentionMethod {
  int64_t lanes, panel_rows;
};

// Vectors run along a row, for when there are too few rows to fill one. Keys and values have dense columns.
struct RowAttention : AttentionMethod {
  int64_t most_rows;

  // These two serve either method. The first merges the next partial result into `total`.
  void (*merge)(const float* partial, float* total, int64_t value_size);
  void (*finish)(const AttentionProblem& problem, const float* total, float* output);
};

}  // namespace ortolan
