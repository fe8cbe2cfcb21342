// Attention with a row in each lane. Scores and outputs are held transposed, so keys and values are only ever
// broadcast from where they lie, and the softmax crosses no lanes.

#include "kernels/attention_kernels.h"
#include "kernels/lean_attention.h"
#include "kernels/simd/lookahead.h"
#include "kernels/simd/online_softmax.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// A panel is up to three vectors wide, and this many rows of that leave registers for the operands.
constexpr int kMostVectors = 3;
constexpr int Height(int vectors) { return kRegisters == 32 || vectors == 1 ? 8 : 4; }

// Each matrix has `vectors` vectors in a row.
struct Panel {
  const AttentionRow* rows;
  int64_t row_count;
  int vectors;
  bool one_mask;  // Whether all rows have the same.
  Vec* queries;   // [head_size], scaled.
  Vec* outputs;   // [value_size, rounded up]
  Vec maxima[kMostVectors], sums[kMostVectors];

  // Spare lanes repeat the last row.
  const AttentionRow& Row(int64_t index) const { return rows[Min(index, row_count - 1)]; }
};

constexpr int64_t OutputRows(const AttentionProblem& problem) { return (problem.value_size + 15) / 16 * 16; }

// Calls body(index, vector) for each place of a matrix whose row i holds float i of every source(row).
template <class Source, class Body>
[[gnu::always_inline]] inline void ForEachTransposed(const Panel& panel, int64_t count, int64_t stride, Source source,
                                                     Body body) {
  for (int vector = 0; vector < panel.vectors; ++vector) {
    for (int64_t at = 0; at < count; at += kLanes) {
      const int lanes = LanesLeft(count, at);
      Vec square[kLanes];
#pragma GCC unroll 1
      for (int i = 0; i < kLanes; ++i) {
        square[i] = LoadStrided(source(panel.Row(vector * kLanes + i)) + at * stride, stride, lanes);
      }
      Transpose(square);
      for (int i = 0; i < lanes; ++i) body((at + i) * panel.vectors + vector, square[i]);
    }
  }
}

void Start(const AttentionProblem& problem, Panel& panel) {
  ForEachTransposed(
      panel, problem.head_size, problem.query.column_stride, [](const AttentionRow& row) { return row.query; },
      [queries = panel.queries, scale = problem.scale](int64_t at, Vec query) { queries[at] = query * scale; });
  for (int64_t i = 0; i < OutputRows(problem) * panel.vectors; ++i) panel.outputs[i] = Vec{};
  for (int vector = 0; vector < kMostVectors; ++vector) {
    panel.maxima[vector] = Splat(kLowest);
    panel.sums[vector] = Vec{};
  }
  panel.one_mask = true;
  for (int64_t i = 1; i < panel.row_count; ++i) panel.one_mask &= panel.rows[i].mask == panel.rows[0].mask;
}

// The left side of a product, read in place. Its strides count bytes: given floats, gcc optimises only for a stride
// of 1.
struct Strided {
  Strided(const float* first, int64_t row_count, int64_t column_count, int64_t row_floats, int64_t depth_floats)
      : data(reinterpret_cast<const char*>(first)),
        rows(row_count),
        depth(column_count),
        row_stride(row_floats * int64_t{sizeof(float)}),
        depth_stride(depth_floats * int64_t{sizeof(float)}) {}

  const char* data;
  int64_t rows, depth, row_stride, depth_stride;
};

// Calls store(row, vector, value) for a b. The last row repeats up to a multiple of the height.
template <int kVectors, class Store>
[[gnu::always_inline]] inline void Multiply(const Strided a, const Vec* b, Lookahead& ahead, Store store) {
  constexpr int kRows = Height(kVectors);
  int64_t offsets[kRows];
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) offsets[row] = row * a.row_stride;
  for (int64_t top = 0; top < a.rows; top += kRows) {
    ahead.Step();
    if (top + kRows > a.rows) [[unlikely]] {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) offsets[row] = Min<int64_t>(row, a.rows - 1 - top) * a.row_stride;
    }
    Vec sums[kRows][kVectors] = {};
    const char* left = a.data + top * a.row_stride;
    for (const Vec *right = b, *end = b + a.depth * kVectors; right != end; right += kVectors, left += a.depth_stride) {
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const Vec factor = Splat(*reinterpret_cast<const float*>(left + offsets[row]));
#pragma GCC unroll 3
        for (int vector = 0; vector < kVectors; ++vector) {
          sums[row][vector] = MultiplyAdd(factor, right[vector], sums[row][vector]);
        }
      }
    }
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 3
      for (int vector = 0; vector < kVectors; ++vector) store(top + row, vector, sums[row][vector]);
    }
  }
}

// Also raises the maxima to the scores, which is all but free while those are in registers.
template <int kVectors>
[[gnu::noinline]] void Score(const Strided& keys, const Vec* queries, Vec* __restrict scores, Vec* __restrict maxima,
                             Lookahead& ahead) {
  Multiply<kVectors>(keys, queries, ahead, [=](int64_t key, int vector, Vec score) {
    scores[key * kVectors + vector] = score;
    maxima[vector] = Max(maxima[vector], score);
  });
}

template <int kVectors>
[[gnu::noinline]] void AddValues(const Strided& values, const Vec* weights, const Vec* decay, Vec* __restrict outputs,
                                 Lookahead& ahead) {
  Multiply<kVectors>(values, weights, ahead, [=](int64_t column, int vector, Vec sum) {
    Vec& output = outputs[column * kVectors + vector];
    output = MultiplyAdd(output, decay[vector], sum);
  });
}

void HideUnseenKeys(const Panel& panel, int64_t first_key, int64_t keys, Vec* scores) {
  const auto place = [=](int64_t key) { return static_cast<int32_t>(Min(Max<int64_t>(key - first_key, 0), keys)); };
  for (int vector = 0; vector < panel.vectors; ++vector) {
    IntVec begin{}, end{};
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      begin[lane] = place(panel.Row(vector * kLanes + lane).first_key);
      end[lane] = place(panel.Row(vector * kLanes + lane).end_key);
    }
    for (int32_t key = 0; key < keys; ++key) {
      Vec& score = scores[key * panel.vectors + vector];
      score = SeenOnly(score, key - IntVec{}, begin, end);
    }
  }
}

// The mask of a batch is mostly zeros, and the same for every row.
bool AddSharedMask(const float* mask, int64_t stride, int64_t keys, int vectors, Vec* scores) {
  bool changed = false;
  for (int64_t at = 0; at < keys; at += kLanes) {
    const int count = LanesLeft(keys, at);
    if (!AnyLane(LoadStrided(mask + at * stride, stride, count) != 0)) continue;
    changed = true;
    for (int64_t key = at; key < at + count; ++key) {
      const float entry = mask[key * stride];
      for (int vector = 0; vector < vectors; ++vector) scores[key * vectors + vector] += entry;
    }
  }
  return changed;
}

// Applies the cap, the mask and the bounds, and says whether any score may have changed.
bool Adjust(const AttentionProblem& problem, const Panel& panel, int64_t first_key, int64_t keys, Vec* scores) {
  bool changed = false;
  if (const float cap = problem.softcap; cap > 0) {
    for (int64_t i = 0; i < keys * panel.vectors; ++i) scores[i] = SoftCap(scores[i], cap);
    changed = true;
  }
  const int64_t stride = problem.mask.column_stride;
  if (problem.mask.data != nullptr && panel.one_mask) {
    changed |= AddSharedMask(panel.rows[0].mask + first_key * stride, stride, keys, panel.vectors, scores);
  } else if (problem.mask.data != nullptr) {
    ForEachTransposed(
        panel, keys, stride, [=](const AttentionRow& row) { return row.mask + first_key * stride; },
        [=](int64_t at, Vec mask) { scores[at] += mask; });
    changed = true;
  }
  if (panel.rows[panel.row_count - 1].first_key > first_key || panel.rows[0].end_key < first_key + keys) {
    HideUnseenKeys(panel, first_key, keys, scores);
    changed = true;
  }
  return changed;
}

template <int kVectors>
void FindMaxima(const Panel& panel, int64_t keys, const Vec* scores, Vec* __restrict maxima) {
#pragma GCC unroll 3
  for (int vector = 0; vector < kVectors; ++vector) maxima[vector] = panel.maxima[vector];
  for (int64_t key = 0; key < keys; ++key) {
    for (int vector = 0; vector < kVectors; ++vector)
      maxima[vector] = Max(maxima[vector], scores[key * kVectors + vector]);
  }
}

// Turns scores into weights, and gives the factor by which those of earlier tiles have shrunk.
template <int kVectors>
void Weigh(Panel& panel, int64_t keys, const Vec* maxima, Vec* __restrict scores, Vec* decay) {
  Vec sums[kVectors] = {};
  for (int64_t key = 0; key < keys; ++key) {
    for (int vector = 0; vector < kVectors; ++vector) {
      Vec& score = scores[key * kVectors + vector];
      score = Weight(score, maxima[vector]);
      sums[vector] += score;
    }
  }
  for (int vector = 0; vector < kVectors; ++vector) {
    decay[vector] = Weight(panel.maxima[vector], maxima[vector]);
    panel.sums[vector] = MultiplyAdd(panel.sums[vector], decay[vector], sums[vector]);
    panel.maxima[vector] = maxima[vector];
  }
}

template <int kVectors>
void TakeKeys(const AttentionProblem& problem, const AttentionBlock& block, Panel& panel, int64_t first_key,
              int64_t keys, Vec* scores, Lookahead& ahead) {
  const Heads<const float>&key = problem.key, &value = problem.value;
  Vec maxima[kVectors], decay[kVectors];
#pragma GCC unroll 3
  for (int vector = 0; vector < kVectors; ++vector) maxima[vector] = panel.maxima[vector];
  Score<kVectors>({block.key + first_key * key.row_stride, keys, problem.head_size, key.row_stride, key.column_stride},
                  panel.queries, scores, maxima, ahead);
  if (Adjust(problem, panel, first_key, keys, scores)) FindMaxima<kVectors>(panel, keys, scores, maxima);
  Weigh<kVectors>(panel, keys, maxima, scores, decay);
  AddValues<kVectors>(
      {block.value + first_key * value.row_stride, problem.value_size, keys, value.column_stride, value.row_stride},
      scores, decay, panel.outputs, ahead);
}

void Finish(const AttentionProblem& problem, const Panel& panel, bool partial) {
  const int64_t columns = problem.value_size, vectors = panel.vectors;
  for (int vector = 0; vector < vectors; ++vector) {
    const AttentionRow* rows = panel.rows + vector * kLanes;
    const int count = LanesLeft(panel.row_count, vector * kLanes);
    const Vec sum = partial ? Splat(1) : panel.sums[vector], inverse = 1 / sum;
    for (int64_t at = 0; at < columns; at += kLanes) {
      Vec square[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        square[i] = DivideBySum(panel.outputs[(at + i) * vectors + vector], sum, inverse, problem.zero_when_all_masked);
      }
      Transpose(square);
      const int lanes = LanesLeft(columns, at);
#pragma GCC unroll 1
      for (int i = 0; i < count; ++i) {
        lanes == kLanes ? Store(rows[i].output + at, square[i]) : StoreFirst(rows[i].output + at, square[i], lanes);
      }
    }
    for (int i = 0; partial && i < count; ++i) {
      rows[i].output[columns + kPartialMaximum] = panel.maxima[vector][i];
      rows[i].output[columns + kPartialSum] = panel.sums[vector][i];
    }
  }
}

int64_t ScratchFloats(const AttentionProblem& problem, int64_t rows) {
  return kKeyTile * kMostVectors * kLanes + WholeVectors(rows) * (problem.head_size + OutputRows(problem));
}

void AttendPanels(const Context& context, const AttentionProblem& problem, const AttentionBlock& block,
                  float* scratch) {
  Vec* const scores = reinterpret_cast<Vec*>(scratch);
  Vec* unused = scores + kKeyTile * kMostVectors;
  Panel panels[kMostRowsPerBlock / (kMostVectors * kLanes)];
  Panel* end = panels;
  for (int64_t row = 0; row < block.row_count; row += end++->row_count) {
    const int64_t vectors_left = WholeVectors(block.row_count - row) / kLanes;
    // A panel of one vector loads as often as it multiplies, so four vectors go as two and two.
    end->vectors = static_cast<int>(vectors_left == 4 ? 2 : Min<int64_t>(vectors_left, kMostVectors));
    end->rows = block.rows + row;
    end->row_count = Min<int64_t>(end->vectors * kLanes, block.row_count - row);
    end->queries = unused;
    end->outputs = end->queries + end->vectors * problem.head_size;
    unused = end->outputs + end->vectors * OutputRows(problem);
    Start(problem, *end);
  }
  constexpr decltype(&TakeKeys<1>) kByWidth[] = {TakeKeys<1>, TakeKeys<2>, TakeKeys<3>};
  for (int64_t tile = block.first_key, count = 1; tile < block.end_key; tile += kKeyTile, ++count) {
    if (count % 16 == 0) context.CheckStop();
    const int64_t tile_end = Min(tile + kKeyTile, block.end_key);
    const int64_t steps = (end - panels) * ((tile_end - tile + problem.value_size) / Height(panels[0].vectors) + 1);
    Lookahead ahead(problem, block, tile_end, steps);
    for (Panel* panel = panels; panel != end; ++panel) {
      const int64_t first = Max(tile, panel->rows[0].first_key);
      const int64_t keys = Min(tile_end, panel->rows[panel->row_count - 1].end_key) - first;
      if (keys > 0) kByWidth[panel->vectors - 1](problem, block, *panel, first, keys, scores, ahead);
    }
  }
  for (const Panel* panel = panels; panel != end; ++panel) Finish(problem, *panel, block.partial);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const PanelAttention& CompiledFor<PanelAttention, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr PanelAttention kFamily = {{ScratchFloats, AttendPanels}, kLanes, int64_t{kMostVectors} * kLanes};
  return kFamily;
}

}  // namespace ortolan
