#pragma once

#include "kernels/attention/attention_kernels.h"
#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

// Prefetches the next tile of keys and values, a few rows at each step, while attention works on the current one. The
// hardware prefetchers do not follow rows that lie a page apart, and are idle while a kernel rereads cached data.
class Lookahead {
 public:
  Lookahead(const AttentionProblem& problem, const AttentionBlock& block, int64_t next_key, int64_t steps) {
    if (const int64_t keys = Min(kKeyTile, block.keys.end - next_key); keys > 0) {
      Add(block.value, problem.value, next_key, keys, problem.value_size);
      Add(block.key, problem.key, next_key, keys, problem.head_size);
    } else {
      for (const RowSpan& span : block.upcoming) Add(span);
    }
    rows_per_step_ = (rows_per_step_ + steps - 1) / steps;
  }

  [[gnu::always_inline]] void Step() {
    for (int64_t wanted = rows_per_step_; wanted > 0 && count_ > 0;) {
      RowSpan& span = spans_[count_ - 1];
      const int64_t rows = Min(wanted, span.rows), stride = span.stride, columns = span.columns;
      const float* row = span.first;
      for (int64_t i = 0; i < rows; ++i, row += stride) Fetch(row, columns);
      span.first = row;
      wanted -= rows;
      if ((span.rows -= rows) == 0) --count_;
    }
  }

 private:
  static constexpr int64_t kLine = 16;

  [[gnu::always_inline]] static void Fetch(const float* row, int64_t columns) {
    for (int64_t at = 0; at < columns; at += 2 * kLine) {
      __builtin_prefetch(row + at, 0, 2);
      __builtin_prefetch(row + at + kLine, 0, 2);
    }
  }

  void Add(const float* head, const Heads<const float>& heads, int64_t first_row, int64_t rows, int64_t columns) {
    if (heads.column_stride == 1) Add({head + first_row * heads.row_stride, rows, heads.row_stride, columns});
  }

  void Add(const RowSpan& span) {
    if (span.rows == 0) return;
    spans_[count_++] = span;
    rows_per_step_ += span.rows;
  }

  RowSpan spans_[4];  // Taken from the last.
  int count_ = 0;
  int64_t rows_per_step_ = 0;
};

}  // namespace ortolan::ORTOLAN_ISA
