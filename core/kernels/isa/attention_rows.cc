// Attention for one or a few rows, as in token generation. Its speed is that of reading the keys and values.

#include "kernels/attention_kernels.h"
#include "kernels/lean_attention.h"
#include "kernels/simd/online_softmax.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kMostRows = kLanes / 2;
constexpr int kTileVectors = kKeyTile / kLanes;

struct RowState {
  Vec scores[kTileVectors];  // Of the current tile, and then their weights.
  Vec maximum;               // The same in all lanes.
  Vec sums;                  // To be added across lanes at the end.
  float* query;              // Scaled.
  float* output;
};

// Lane i is the product of the query with key i. Lanes from `count` on repeat the last key.
template <bool kWhole>
Vec Score(const float* query, const float* keys, int64_t stride, int count, int64_t columns) {
  Vec sums[kLanes];
  for (Vec& sum : sums) sum = Vec{};
  ForEachPiece(columns, [&](auto piece) {
    const Vec factor = piece.Read(query);
    const float* key = keys;
#pragma GCC unroll 16
    for (int lane = 0; lane < kLanes; ++lane) {
      sums[lane] = MultiplyAdd(factor, piece.Read(key), sums[lane]);
      if (kWhole || lane + 1 < count) key += stride;
    }
  });
  return SumsOfRows(sums);
}

// Applies the cap, the mask and the bounds to the scores of `count` keys.
Vec Adjust(const AttentionProblem& problem, const AttentionRow& row, int64_t first_key, int count, Vec scores) {
  if (problem.softcap > 0) scores = SoftCap(scores, problem.softcap);
  if (const int64_t stride = problem.mask.column_stride; row.mask != nullptr) {
    scores += LoadStrided(row.mask + first_key * stride, stride, count);
  }
  const auto place = [=](int64_t key) {
    return static_cast<int32_t>(Min<int64_t>(Max<int64_t>(key - first_key, 0), count));
  };
  const Vec hidden = Splat(-kInfinity);
  return LaneNumbers() >= place(row.first_key) ? (LaneNumbers() < place(row.end_key) ? scores : hidden) : hidden;
}

// Turns scores into weights, and shrinks what earlier tiles gave to match.
void Weigh(RowState& state, int64_t vectors, int64_t value_size) {
  Vec maximum = state.maximum;
  for (int64_t i = 0; i < vectors; ++i) maximum = Max(maximum, state.scores[i]);
  maximum = Splat(MaxOfLanes(maximum));
  const Vec decay = Weight(state.maximum, maximum);
  Vec sums{};
  for (int64_t i = 0; i < vectors; ++i) {
    state.scores[i] = Weight(state.scores[i], maximum);
    sums += state.scores[i];
  }
  state.maximum = maximum;
  state.sums = MultiplyAdd(state.sums, decay, sums);
  for (int64_t at = 0; at < value_size; at += kLanes) Store(state.output + at, Load(state.output + at) * decay);
}

template <int kVectors, class Read>
[[gnu::always_inline]] inline void AddColumns(const float* weights, const float* values, int64_t stride, int count,
                                              float* output, Read read) {
  Vec sums[kVectors];
  for (Vec& sum : sums) sum = Vec{};
#pragma GCC unroll 1
  for (int key = 0; key < count; ++key, values += stride) {
    for (int i = 0; i < kVectors; ++i) sums[i] = MultiplyAdd(Splat(weights[key]), read(values + i * kLanes), sums[i]);
  }
  for (int i = 0; i < kVectors; ++i) Store(output + i * kLanes, Load(output + i * kLanes) + sums[i]);
}

void AddValues(const float* weights, const float* values, int64_t stride, int count, int64_t columns, float* output) {
  int64_t at = 0;
  for (; at + 8 * kLanes <= columns; at += 8 * kLanes)
    AddColumns<8>(weights, values + at, stride, count, output + at, Load);
  for (; at + 4 * kLanes <= columns; at += 4 * kLanes)
    AddColumns<4>(weights, values + at, stride, count, output + at, Load);
  for (; at < columns; at += kLanes) {
    AddColumns<1>(weights, values + at, stride, count, output + at,
                  [lanes = LanesLeft(columns, at)](const float* from) { return LoadFirst(from, lanes); });
  }
}

void TakeKeys(const AttentionProblem& problem, const AttentionBlock& block, RowState* states, int64_t first_key,
              int64_t keys) {
  const int64_t key_stride = problem.key.row_stride, value_stride = problem.value.row_stride;
  const float *first = block.key + first_key * key_stride, *values = block.value + first_key * value_stride;
  const int64_t vectors = WholeVectors(keys) / kLanes, steps = vectors * block.row_count;

  Lookahead ahead(values, keys, value_stride, problem.value_size, steps);
  for (int64_t at = 0; at < keys; at += kLanes) {
    const int count = LanesLeft(keys, at);
    for (int64_t row = 0; row < block.row_count; ++row) {
      ahead.Step();
      const Vec scores = (count == kLanes ? Score<true> : Score<false>)(states[row].query, first + at * key_stride,
                                                                        key_stride, count, problem.head_size);
      states[row].scores[at / kLanes] = Adjust(problem, block.rows[row], first_key + at, count, scores);
    }
  }
  for (int64_t row = 0; row < block.row_count; ++row) Weigh(states[row], vectors, problem.value_size);

  const int64_t next = Min(kKeyTile, block.end_key - first_key - keys);
  ahead = {first + keys * key_stride, next, key_stride, problem.head_size, steps};
  for (int64_t at = 0; at < keys; at += kLanes) {
    for (int64_t row = 0; row < block.row_count; ++row) {
      ahead.Step();
      AddValues(reinterpret_cast<const float*>(states[row].scores) + at, values + at * value_stride, value_stride,
                LanesLeft(keys, at), problem.value_size, states[row].output);
    }
  }
}

void Finish(const AttentionProblem& problem, const RowState& state, bool partial, float* output) {
  const float total = SumOfLanes(state.sums);
  const Vec sum = Splat(partial ? 1 : total), inverse = 1 / sum;
  ForEachPiece(problem.value_size, [&](auto piece) {
    piece.Write(output, DivideBySum(piece.Read(state.output), sum, inverse, problem.zero_when_all_masked));
  });
  if (!partial) return;
  output[problem.value_size + kPartialMaximum] = state.maximum[0];
  output[problem.value_size + kPartialSum] = total;
}

int64_t ScratchFloats(const AttentionProblem& problem, int64_t rows) {
  return rows * (WholeVectors(problem.head_size) + WholeVectors(problem.value_size));
}

void AttendRows(const Context& context, const AttentionProblem& problem, const AttentionBlock& block, float* scratch) {
  RowState states[kMostRows];
  for (int64_t row = 0; row < block.row_count; ++row) {
    RowState& state = states[row];
    state.maximum = Splat(kLowest);
    state.sums = Vec{};
    state.query = scratch + ScratchFloats(problem, row);
    state.output = state.query + WholeVectors(problem.head_size);
    for (int64_t at = 0, stride = problem.query.column_stride; at < problem.head_size; at += kLanes) {
      const Vec query = LoadStrided(block.rows[row].query + at * stride, stride, LanesLeft(problem.head_size, at));
      Store(state.query + at, query * problem.scale);
    }
    for (int64_t at = 0; at < problem.value_size; at += kLanes) Store(state.output + at, Vec{});
  }
  for (int64_t tile = block.first_key, count = 1; tile < block.end_key; tile += kKeyTile, ++count) {
    if (count % 16 == 0) context.CheckStop();
    TakeKeys(problem, block, states, tile, Min(kKeyTile, block.end_key - tile));
  }
  for (int64_t row = 0; row < block.row_count; ++row)
    Finish(problem, states[row], block.partial, block.rows[row].output);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const RowAttention& CompiledFor<RowAttention, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr RowAttention kFamily = {{ScratchFloats, AttendRows}, kMostRows};
  return kFamily;
}

}  // namespace ortolan
