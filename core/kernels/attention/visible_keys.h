#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention/attention_kernels.h"

namespace ortolan {

// A mask hides a key with a value of at most kHiddenScore, provided that it gives another key more than kShownScore.
// The first is a little above -10,000, which BERT adds.
inline constexpr float kHiddenScore = -9000, kShownScore = -500;

// Floats that lie `stride` apart.
struct FloatRun {
  const float* first;
  int64_t count, stride;

  // How many of the first floats are from `low` to `high`, which NaN never is.
  int64_t CountWithin(float low, float high) const;
  bool AllWithin(float low, float high) const { return CountWithin(low, high) == count; }
  FloatRun Part(KeyRange range) const { return {first + range.begin * stride, range.end - range.begin, stride}; }
};

// What is left of a row of a mask without the values of at most `level` at both ends. It is the whole row unless that
// holds a value above kShownScore, since a query that is shown no key attends to the hidden ones.
KeyRange ShownKeys(const FloatRun& mask, float level);

inline int64_t QueryCount(const AttentionProblem& problem, int64_t batch) {
  return problem.sequences != nullptr ? problem.sequences[batch].count : problem.queries;
}

// A row of the queries, the keys, the values or the output.
template <class T>
T* RowOf(const AttentionProblem& problem, const Heads<T>& heads, int64_t batch, int64_t head, int64_t row) {
  const int64_t start =
      problem.sequences != nullptr ? problem.sequences[batch].first_row * heads.row_stride : batch * heads.batch_stride;
  return heads.data + start + head * heads.head_stride + row * heads.row_stride;
}

// Null if there is no mask.
const float* MaskOf(const AttentionProblem& problem, int64_t batch, int64_t head, int64_t query);

// The range of keys that each query has to be compared with.
class VisibleKeys {
 public:
  // By the problem's bounds and counts alone.
  explicit VisibleKeys(const AttentionProblem& problem) : problem_(problem) {}

  // Also leaves out the keys that the mask hides before and after those that it shows, unless a query, a key or a value
  // is so large, or not finite, that they would still change a result. Says whether the mask has any effect left.
  bool NarrowByMask(const Context& context, const PanelAttention& kernels);

  bool narrowed() const { return !rows_.empty(); }
  bool DifferByQuery() const { return rows_per_entry_ > 1 || problem_.keys_before >= 0 || problem_.keys_after >= 0; }
  KeyRange Of(int64_t batch, int64_t query) const;
  // The smallest range that serves all queries from `first` to `last`.
  KeyRange Of(int64_t batch, int64_t first, int64_t last) const;

 private:
  // What the mask does for one query, in all heads.
  struct Row {
    KeyRange keys = {0, 0};
    int64_t hidden = 0;  // How many keys were left out.
    float level = 0;     // No value of theirs is higher.
    bool adds = false;   // Whether a value within the range is not zero.
  };

  KeyRange Bounds(int64_t batch, int64_t query) const;
  Row ReadMask(int64_t batch, int64_t query) const;
  bool HiddenKeysVanish(const Context& context, const PanelAttention& kernels, float level) const;

  const AttentionProblem& problem_;
  std::vector<Row> rows_;
  int64_t rows_per_entry_ = 1;
};

}  // namespace ortolan
