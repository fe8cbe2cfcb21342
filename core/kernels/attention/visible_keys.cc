#include "kernels/attention/visible_keys.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>

namespace ortolan {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

// Tests a block without branches, which compilers vectorise.
template <int kStep>
int64_t WholeBlocksWithin(const float* first, int64_t count, float low, float high) {
  constexpr int kBlock = 16;
  int64_t at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    const float* block = kStep > 0 ? first + at : first - at - (kBlock - 1);
    int within = -1;
#pragma GCC unroll 1
    for (int i = 0; i < kBlock; ++i) within &= -static_cast<int>(block[i] >= low) & -static_cast<int>(block[i] <= high);
    if (within == 0) break;
  }
  return at;
}

KeyRange Hull(KeyRange a, KeyRange b) { return {std::min(a.begin, b.begin), std::max(a.end, b.end)}; }

}  // namespace

int64_t FloatRun::CountWithin(float low, float high) const {
  int64_t at = stride == 1    ? WholeBlocksWithin<1>(first, count, low, high)
               : stride == -1 ? WholeBlocksWithin<-1>(first, count, low, high)
                              : 0;
  while (at < count && first[at * stride] >= low && first[at * stride] <= high) ++at;
  return at;
}

KeyRange ShownKeys(const FloatRun& mask, float level) {
  const int64_t begin = mask.CountWithin(kMinusInfinity, level);
  if (mask.Part({begin, mask.count}).AllWithin(kMinusInfinity, kShownScore)) return {0, mask.count};
  const FloatRun backwards = {mask.first + (mask.count - 1) * mask.stride, mask.count, -mask.stride};
  return {begin, mask.count - backwards.CountWithin(kMinusInfinity, level)};
}

const float* MaskOf(const AttentionProblem& problem, int64_t batch, int64_t head, int64_t query) {
  const Heads<const float>& mask = problem.mask;
  if (mask.data == nullptr) return nullptr;
  const int64_t first = problem.sequences != nullptr ? problem.sequences[batch].first_token : 0;
  return mask.data + batch * mask.batch_stride + head * mask.head_stride + (first + query) * mask.row_stride +
         first * mask.column_stride;
}

KeyRange VisibleKeys::Bounds(int64_t batch, int64_t query) const {
  using Wide = __int128;  // Offsets and bounds come from the caller, and may be anything.
  const Wide position = Wide{query} + (problem_.offsets != nullptr ? problem_.offsets[batch] : 0);
  int64_t count = problem_.sequences != nullptr ? problem_.sequences[batch].count : problem_.keys;
  if (problem_.key_counts != nullptr) count = std::clamp<int64_t>(problem_.key_counts[batch], 0, count);
  const auto within = [count](Wide key) { return static_cast<int64_t>(std::clamp<Wide>(key, 0, count)); };
  return {problem_.keys_before < 0 ? 0 : within(position - problem_.keys_before),
          problem_.keys_after < 0 ? count : within(position + problem_.keys_after + 1)};
}

KeyRange VisibleKeys::Of(int64_t batch, int64_t query) const {
  return narrowed() ? rows_[batch * rows_per_entry_ + (rows_per_entry_ > 1 ? query : 0)].keys : Bounds(batch, query);
}

KeyRange VisibleKeys::Of(int64_t batch, int64_t first, int64_t last) const {
  KeyRange keys = Hull(Of(batch, first), Of(batch, last));
  for (int64_t query = first + 1; rows_per_entry_ > 1 && query < last; ++query) keys = Hull(keys, Of(batch, query));
  return keys;
}

VisibleKeys::Row VisibleKeys::ReadMask(int64_t batch, int64_t query) const {
  const KeyRange bounds = Bounds(batch, query);
  Row row = {.keys = bounds, .level = kMinusInfinity};
  if (bounds.begin >= bounds.end) return row;
  for (int64_t head = 0; head < (problem_.mask.head_stride != 0 ? problem_.heads : 1); ++head) {
    const FloatRun mask = FloatRun{MaskOf(problem_, batch, head, query), 0, problem_.mask.column_stride}.Part(bounds);
    for (const float end : {mask.first[0], mask.first[(mask.count - 1) * mask.stride]}) {
      if (end <= kHiddenScore) row.level = std::max(row.level, end);
    }
    const KeyRange shown = ShownKeys(mask, row.level), keys = {bounds.begin + shown.begin, bounds.begin + shown.end};
    if (head == 0) row.keys = keys;
    row.adds =
        row.adds || keys.begin != row.keys.begin || keys.end != row.keys.end || !mask.Part(shown).AllWithin(0, 0);
    row.keys = Hull(row.keys, keys);
  }
  row.hidden = (bounds.end - bounds.begin) - (row.keys.end - row.keys.begin);
  return row;
}

// A weight is exactly zero if its score is 104 below the largest, and then adds nothing to a sum if its value is
// finite.
bool VisibleKeys::HiddenKeysVanish(const Context& context, const PanelAttention& kernels, float level) const {
  constexpr double kVanishing = 200, kLargestOperand = 1e15;
  const double largest_score = 0.45 * (std::min<double>(-level, 1e30) + kShownScore - kVanishing);
  const double gain = std::abs(problem_.scale) * static_cast<double>(problem_.head_size);
  const auto limit = static_cast<float>(std::min(std::sqrt(largest_score / gain), kLargestOperand));

  // An item is a few tokens with all their heads, which usually lie side by side.
  constexpr int64_t kTokensPerItem = 16;
  const int64_t items = CeilDivide(std::max(problem_.queries, problem_.keys), kTokensPerItem);
  const auto is_bounded = [&](const Heads<const float>& x, int64_t item, int64_t heads, int64_t tokens, int64_t columns,
                              float largest) {
    const int64_t batch = item / items, first = item % items * kTokensPerItem;
    const int64_t count =
        std::min(kTokensPerItem, (problem_.sequences != nullptr ? QueryCount(problem_, batch) : tokens) - first);
    const bool joined = x.column_stride == 1 && x.head_stride == columns;
    for (int64_t head = 0; count > 0 && head < (joined ? 1 : heads); ++head) {
      const float* data = RowOf(problem_, x, batch, head, first);
      const RowSpan span = x.column_stride == 1 ? RowSpan{data, count, x.row_stride, joined ? heads * columns : columns}
                                                : RowSpan{data, columns, x.column_stride, count};
      if ((x.column_stride != 1 && x.row_stride != 1) || !kernels.is_bounded(span, largest)) return false;
    }
    return true;
  };
  std::atomic<bool> vanish = true;
  const int64_t floats = kTokensPerItem * (problem_.heads + 2 * problem_.key_heads) * problem_.head_size;
  context.ParallelFor(problem_.batch * items, static_cast<double>(floats) / 4, [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      if (!is_bounded(problem_.query, item, problem_.heads, problem_.queries, problem_.head_size, limit) ||
          !is_bounded(problem_.key, item, problem_.key_heads, problem_.keys, problem_.head_size, limit) ||
          !is_bounded(problem_.value, item, problem_.key_heads, problem_.keys, problem_.value_size, kLargestOperand)) {
        vanish = false;
      }
    }
  });
  return vanish;
}

bool VisibleKeys::NarrowByMask(const Context& context, const PanelAttention& kernels) {
  const int64_t per_entry = problem_.mask.row_stride != 0 || DifferByQuery() ? problem_.queries : 1;
  std::vector<Row> rows(problem_.batch * per_entry);
  const int64_t heads = problem_.mask.head_stride != 0 ? problem_.heads : 1;
  context.ParallelFor(std::ssize(rows), static_cast<double>(heads * (problem_.keys / 2 + 50)), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) {
      const int64_t batch = row / per_entry, query = row % per_entry;
      if (query < QueryCount(problem_, batch)) rows[row] = ReadMask(batch, query);
    }
  });
  int64_t hidden = 0, shown = 0;
  float level = kMinusInfinity;
  bool adds = false;
  for (const Row& row : rows) {
    hidden += row.hidden;
    shown += std::max<int64_t>(row.keys.end - row.keys.begin, 0);
    if (row.hidden > 0) level = std::max(level, row.level);
    adds |= row.adds;
  }
  if (hidden == 0) return adds;
  // Testing the operands costs about as much as attending with this many queries.
  constexpr int64_t kQueriesOfTest = 24;
  const int64_t queries = problem_.queries * (problem_.heads / problem_.key_heads);
  const double hidden_share = static_cast<double>(hidden) / static_cast<double>(hidden + shown);
  if (hidden_share * static_cast<double>(queries) < kQueriesOfTest || !HiddenKeysVanish(context, kernels, level))
    return true;
  rows_ = std::move(rows);
  rows_per_entry_ = per_entry;
  return adds;
}

}  // namespace ortolan
