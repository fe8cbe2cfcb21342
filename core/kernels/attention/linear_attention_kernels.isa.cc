#include "kernels/attention/linear_attention_kernels.h"

#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Columns of the state are independent, so a strip of them is finished while it is in the level-1 cache.
// A ragged strip is one vector of which only `lanes` exist.
template <int kVectors, bool kRagged>
void AdvanceStrip(const LinearAttentionStep& shared_step, int64_t column, int lanes) {
  const LinearAttentionStep step = shared_step;
  const auto load = [&](const float* row, int v) { return LoadPart(row + column + v * kLanes, kRagged, lanes); };
  const auto store = [&](float* row, int v, Vec value) {
    kRagged ? StoreFirst(row + column, value, lanes) : Store(row + column + v * kLanes, value);
  };
  Vec sums[kVectors], delta[kVectors];
  const auto multiply_by_state = [&](auto factor_of_row) __attribute__((always_inline)) {
    ORTOLAN_UNROLL for (Vec& sum : sums) sum = Vec{};
    for (int64_t row = 0; row < step.rows; ++row) {
      const Vec factor = Splat(factor_of_row(row));
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[v] = MultiplyAdd(factor, load(step.state + row * step.columns, v), sums[v]);
      }
    }
  };

  ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) delta[v] = load(step.value, v);
  if (step.rate != nullptr) {
    multiply_by_state([&](int64_t row) { return step.key[row] * step.decay[row]; });
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) delta[v] = (delta[v] - sums[v]) * *step.rate;
  }
  ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
    store(step.delta, v, delta[v]);
    sums[v] = Vec{};
  }
  // The first query reads the state as it is written.
  for (int64_t row = 0; row < step.rows; ++row) {
    const Vec decay = Splat(step.decay[row]), key = Splat(step.key[row]), query = Splat(step.queries[row]);
    float* state = step.state + row * step.columns;
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec updated = MultiplyAdd(key, delta[v], decay * load(state, v));
      store(state, v, updated);
      sums[v] = MultiplyAdd(query, updated, sums[v]);
    }
  }
  for (int64_t query = 0; query < step.query_count; ++query) {
    if (query > 0) multiply_by_state([&](int64_t row) { return step.queries[query * step.rows + row]; });
    ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v)
        store(step.outputs + query * step.columns, v, sums[v] * step.scale);
  }
}

void AdvanceState(const LinearAttentionStep& step) {
  // Each vector of a strip takes two registers, for its sum and its delta.
  constexpr int kStrip = kRegisters / 4;
  int64_t column = 0;
  for (; column + kStrip * kLanes <= step.columns; column += kStrip * kLanes) {
    AdvanceStrip<kStrip, false>(step, column, kLanes);
  }
  for (; column + 2 * kLanes <= step.columns; column += 2 * kLanes) AdvanceStrip<2, false>(step, column, kLanes);
  for (; column < step.columns; column += kLanes) {
    AdvanceStrip<1, true>(step, column, static_cast<int>(Min<int64_t>(kLanes, step.columns - column)));
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LinearAttentionKernels& CompiledFor<LinearAttentionKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr LinearAttentionKernels kFamily = {ORTOLAN_ISA::AdvanceState};
  return kFamily;
}

}  // namespace ortolan
