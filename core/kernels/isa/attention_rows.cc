// Attention for one or a few rows, as in token generation. Its speed is that of reading the keys and values.

#include "kernels/attention_kernels.h"
#include "kernels/lean_attention.h"
#include "kernels/simd/online_softmax.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

constexpr int kMostRows = Min(kLanes, 8);
// Rows that share each load. With four vectors apiece, they leave registers for the operands.
constexpr int kRowsAtOnce = Min(kMostRows, kRegisters == 32 ? 4 : 3);
constexpr int kTileVectors = kKeyTile / kLanes;

constexpr int kLineVectors = kAlignment / sizeof(Vec);

// The first load of each line asks for the same place this far on, which keeps memory evenly busy. The processor's own
// prefetcher starts afresh on every page, and bursts of requests leave memory idle in between.
constexpr int64_t kFloatsAhead = 1536;

// A matrix of keys or values.
struct Stream {
  Stream(const float* first, int64_t row_stride, int64_t size)
      : data(first), stride(row_stride), columns(size), ahead((kFloatsAhead + columns) / (columns + 1) * stride) {}

  // So many vectors after the piece's place in a row.
  template <class Piece>
  Vec Read(Piece piece, const float* row, int vector) const {
    row += vector * kLanes;
    if (vector % kLineVectors == 0) __builtin_prefetch(row + piece.at + ahead, 0, 2);
    return piece.Read(row);
  }

  // Asks for the rows that no load comes early enough to ask for.
  void Start(KeyRange keys) const {
    const int64_t end = Min(keys.end, keys.begin + (kFloatsAhead + columns) / (columns + 1));
    for (int64_t row = keys.begin; row < end; ++row) {
      for (int64_t at = 0; at < columns; at += 16) __builtin_prefetch(data + row * stride + at, 0, 2);
    }
  }

  const float* data;
  int64_t stride, columns, ahead;
};

struct RowState {
  Vec scores[kTileVectors];  // Of the current tile, and then their weights.
  Vec maximum;               // The same in all lanes.
  Vec sums;                  // To be added across lanes at the end.
  float* query;              // Scaled.
  float* output;
};

// Covers the columns from `at` on with calls of body<number of vectors>(the first's piece), as wide as can be.
template <int kVectors, class Body>
[[gnu::always_inline]] inline void ForEachStretch(int64_t at, int64_t columns, Body body) {
  if constexpr (kVectors < 4) {
    for (; at < columns; at += kLanes) body.template operator()<1>(LastPiece{at, LanesLeft(columns, at)});
  } else {
    for (; at + kVectors * kLanes <= columns; at += kVectors * kLanes)
      body.template operator()<kVectors>(WholePiece{at});
    ForEachStretch<kVectors / 2>(at, columns, body);
  }
}

// Writes vector `place` of the rows' scores. Lanes from `count` on repeat the last key.
template <int kRows>
[[gnu::noinline]] void Score(RowState* states, int64_t place, const Stream keys, int64_t first_key, int count) {
  // A lone row waits for memory, which comes fastest in the order of its addresses. More wait for their own sums.
  constexpr int kFours = kLanes / 4, kAbreast = kRows == 1 ? 1 : 4;
  Vec folded[kRows][kLanes];
#pragma GCC unroll 1
  for (int four = 0; four < kFours; ++four) {
    Vec sums[kRows][4] = {};
    ORTOLAN_UNROLL for (int first = 0; first < 4; first += kAbreast) {
      const float* abreast[kAbreast];
      ORTOLAN_UNROLL for (int i = 0; i < kAbreast; ++i) {
        abreast[i] = keys.data + (first_key + Min(4 * four + first + i, count - 1)) * keys.stride;
      }
      ForEachStretch<4>(0, keys.columns, [&]<int kVectors>(auto piece) __attribute__((always_inline)) {
        ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          ORTOLAN_UNROLL for (int i = 0; i < kAbreast; ++i) {
            const Vec entries = keys.Read(piece, abreast[i], vector);
            ORTOLAN_UNROLL for (int row = 0; row < kRows; ++row) {
              Vec& sum = sums[row][first + i];
              sum = MultiplyAdd(Load(states[row].query + piece.at + vector * kLanes), entries, sum);
            }
          }
        }
      });
    }
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      folded[row][four] = FoldPair<kFours>(FoldPair<2 * kFours>(sums[row][0], sums[row][2]),
                                           FoldPair<2 * kFours>(sums[row][1], sums[row][3]));
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
    const Vec mixed = SumsOfRows<kFours>(folded[row]);
    states[row].scores[place] = Shuffle<[](int lane) { return lane / 4 + lane % 4 * (kLanes / 4); }>(mixed, mixed);
  }
}

// Applies the cap, the mask and the bounds.
void Adjust(const AttentionProblem& problem, const AttentionRow& row, int64_t first_key, int64_t keys, Vec* scores) {
  const auto place = [=](int64_t key) { return static_cast<int32_t>(Min(Max<int64_t>(key - first_key, 0), keys)); };
  const int32_t begin = place(row.keys.begin), end = place(row.keys.end);
  const int64_t stride = problem.mask.column_stride;
#pragma GCC unroll 1
  for (int32_t at = 0; at < keys; at += kLanes) {
    Vec score = scores[at / kLanes];
    if (problem.softcap > 0) score = SoftCap(score, problem.softcap);
    if (row.mask != nullptr) score += LoadStrided(row.mask + (first_key + at) * stride, stride, LanesLeft(keys, at));
    scores[at / kLanes] = SeenOnly(score, LaneNumbers() + at, begin - IntVec{}, end - IntVec{});
  }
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

template <int kRows, int kVectors, class Piece>
[[gnu::always_inline]] inline void AddColumns(RowState* states, int64_t first, const Stream& values, const float* value,
                                              int64_t count, Piece piece) {
  Vec sums[kRows][kVectors] = {};
#pragma GCC unroll 1
  for (int64_t key = first; key < first + count; ++key, value += values.stride) {
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) {
      const Vec entries = values.Read(piece, value, i);
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        sums[row][i] =
            MultiplyAdd(Splat(reinterpret_cast<const float*>(states[row].scores)[key]), entries, sums[row][i]);
      }
    }
  }
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
    float* output = states[row].output + piece.at;
#pragma GCC unroll 16
    for (int i = 0; i < kVectors; ++i) Store(output + i * kLanes, Load(output + i * kLanes) + sums[row][i]);
  }
}

// Adds `count` values to the rows' outputs, by their weights from number `first` on.
template <int kRows>
[[gnu::noinline]] void AddValues(RowState* states, int64_t first, const Stream values, int64_t first_key,
                                 int64_t count) {
  const float* value = values.data + first_key * values.stride;
  // For the same reason as in Score, a lone row takes values whole, even if some of its sums must live on the stack.
  ForEachStretch<kRows == 1 ? 16 : 4>(0, values.columns, [&]<int kVectors>(auto piece) __attribute__((always_inline)) {
    AddColumns<kRows, kVectors>(states, first, values, value, count, piece);
  });
}

// Covers the rows with calls of body<number of rows>(the first of their states).
template <int kRows = kRowsAtOnce, class Body>
[[gnu::always_inline]] inline void ForEachFew(RowState* states, int64_t count, Body body) {
  for (; count >= kRows; count -= kRows, states += kRows) body.template operator()<kRows>(states);
  if constexpr (kRows > 1) ForEachFew<kRows - 1>(states, count, body);
}

void TakeKeys(const AttentionProblem& problem, const AttentionBlock& block, const Stream& key, const Stream& value,
              RowState* states, int64_t first_key, int64_t keys) {
  const int64_t vectors = WholeVectors(keys) / kLanes;

  for (int64_t at = 0; at < keys; at += kLanes) {
    ForEachFew(states, block.row_count, [&]<int kRows>(RowState* few) {
      Score<kRows>(few, at / kLanes, key, first_key + at, LanesLeft(keys, at));
    });
  }
  for (int64_t row = 0; row < block.row_count; ++row) {
    Adjust(problem, block.rows[row], first_key, keys, states[row].scores);
    Weigh(states[row], vectors, problem.value_size);
  }
  for (int64_t at = 0; at < keys; at += kLanes) {
    ForEachFew(states, block.row_count, [&]<int kRows>(RowState* few) {
      AddValues<kRows>(few, at, value, first_key + at, LanesLeft(keys, at));
    });
  }
}

void Finish(const AttentionProblem& problem, const RowState& state, bool partial, float* output) {
  const float total = SumOfLanes(state.sums);
  const Divider divide(Splat(partial ? 1 : total), problem.zero_when_all_masked);
  ForEachPiece(problem.value_size, [&](auto piece) { piece.Write(output, divide(piece.Read(state.output))); });
  if (!partial) return;
  output[problem.value_size + kPartialMaximum] = state.maximum[0];
  output[problem.value_size + kPartialSum] = total;
}

int64_t ScratchFloats(const AttentionProblem& problem, int64_t rows) {
  return rows * (WholeVectors(problem.head_size) + WholeVectors(problem.value_size));
}

void AttendRows(const Context& context, const AttentionProblem& problem, const AttentionBlock& block, float* scratch) {
  const Stream key(block.key, problem.key.row_stride, problem.head_size);
  const Stream value(block.value, problem.value.row_stride, problem.value_size);
  key.Start(block.keys);
  value.Start(block.keys);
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
  for (int64_t tile = block.keys.begin, count = 1; tile < block.keys.end; tile += kKeyTile, ++count) {
    if (count % 16 == 0) context.CheckStop();
    TakeKeys(problem, block, key, value, states, tile, Min(kKeyTile, block.keys.end - tile));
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
