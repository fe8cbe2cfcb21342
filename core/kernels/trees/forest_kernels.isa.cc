#include "kernels/trees/forest_kernels.h"

#include "kernels/simd/look_up.h"

// A vector of bytes holds a tile of rows, with row (part * kLanes + lane) in byte `part` of that 32-bit lane. So
// shifts alone turn bytes into four vectors of rows in order, and back.
namespace ortolan::ORTOLAN_ISA {
namespace {

using Bytes = int8_t __attribute__((vector_size(sizeof(Vec))));
using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));

constexpr int kParts = 4, kTile = kParts * kLanes;

template <int kLevel = 0>
[[gnu::always_inline]] inline void Search(const uint32_t* cuts, uint32_t levels, const IntVec (&keys)[kParts],
                                          IntVec (&bins)[kParts]) {
#pragma GCC unroll 4
  for (int part = 0; part < kParts; ++part) {
    const IntVec cut = LookUp<1 << kLevel>(cuts + (1 << kLevel), bins[part]), twice = bins[part] + bins[part];
    bins[part] = keys[part] > cut ? twice + 1 : twice;
  }
  if constexpr (kLevel < 7) {
    if (levels > kLevel + 1) Search<kLevel + 1>(cuts, levels, keys, bins);
  }
}

void Bin(const Binning* binnings, int64_t count, const uint32_t* cuts, const float* x, int64_t rows, int64_t row_size,
         int8_t* columns) {
  for (int64_t first = 0; first < rows; first += kTile) {
    const auto height = static_cast<int>(Min<int64_t>(kTile, rows - first));
    float values[kTile] = {};
    for (int64_t column = 0; column < count; ++column) {
      const Binning& binning = binnings[column];
      if (column == 0 || binning.feature != binnings[column - 1].feature) {
        const float* feature = x + first * row_size + binning.feature;
#pragma GCC unroll 8
        for (int row = 0; row < height; ++row) values[row] = feature[row * row_size];
      }
      IntVec keys[kParts], bins[kParts] = {};
#pragma GCC unroll 4
      for (int part = 0; part < kParts; ++part) {
        const Vec value = Load(values + part * kLanes) + 0.0F;
        const auto bits = (IntVec)value;
        keys[part] = value == value ? bits ^ (bits >> 31 & INT32_MAX) : binning.missing_key + IntVec{};
      }
      Search(cuts + binning.first_cut, binning.levels, keys, bins);
      const Words packed = ((Words)(bins[0] | bins[1] << 8 | bins[2] << 16) | (Words)bins[3] << 24) ^ 0x80808080;
      __builtin_memcpy(columns + column * ForestKernels::kColumnBytes + first, &packed, sizeof packed);
    }
  }
}

template <int kTiles>
void TakeTransitions(const StateMachine& machine, const int8_t* columns, Bytes* final_states) {
  Bytes states[kTiles] = {};
  for (const Transition* transition = machine.transitions; transition != machine.transitions + machine.transition_count;
       ++transition) {
    const auto threshold = (Bytes)(transition->threshold + IntVec{});
    const auto from = (Bytes)(transition->from + IntVec{}), to = (Bytes)(transition->to + IntVec{});
    const int8_t* column = columns + transition->column_start;
#pragma GCC unroll 8
    for (int tile = 0; tile < kTiles; ++tile) {
      const auto bins = (Bytes)LoadInts(column + tile * kTile);
      const Bytes next = bins > threshold ? to : from;
      states[tile] = states[tile] == from ? next : states[tile];
    }
  }
#pragma GCC unroll 8
  for (int tile = 0; tile < kTiles; ++tile) final_states[tile] = states[tile];
}

template <int kSize>
void WriteOutcomes(const StateMachine& machine, const Bytes* states, int64_t tiles, bool add, float* results) {
  if constexpr (kSize < 256) {
    if (machine.states > kSize) return WriteOutcomes<2 * kSize>(machine, states, tiles, add, results);
  }
  const uint32_t* outcomes = machine.outcomes;
  for (int64_t tile = 0; tile < tiles; ++tile) {
    auto index = (IntVec)states[tile];
#pragma GCC unroll 1
    for (int part = 0; part < kParts; ++part, index >>= 8, results += kLanes) {
      const auto outcome = (Vec)LookUp<kSize>(outcomes, index);
      Store(results, add ? Load(results) + outcome : outcome);
    }
  }
}

void RunStateMachine(const StateMachine& machine, const int8_t* columns, int64_t rows, bool add, void* results) {
  Bytes states[ForestKernels::kColumnBytes / kTile];
  // Whole tiles also cover the groups of eight rows that the walks read afterwards.
  const int64_t tiles = (rows + kTile - 1) / kTile;
  int64_t tile = 0;
  for (; tile + 8 <= tiles; tile += 8) TakeTransitions<8>(machine, columns + tile * kTile, states + tile);
  for (; tile + 3 <= tiles; tile += 3) TakeTransitions<3>(machine, columns + tile * kTile, states + tile);
  for (; tile < tiles; ++tile) TakeTransitions<1>(machine, columns + tile * kTile, states + tile);
  WriteOutcomes<16>(machine, states, tiles, add, static_cast<float*>(results));
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const ForestKernels& CompiledFor<ForestKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr ForestKernels kFamily = {sizeof(Vec), Bin, RunStateMachine};
  return kFamily;
}

}  // namespace ortolan
