#include "kernels/conv/window_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

template <int kGroupSize>
struct WeightedSum {
  static constexpr bool kWeighted = true;
  static constexpr int kGroup = kGroupSize;
  static constexpr float kIdentity = 0;
  static Vec Fold(Vec total, Vec x, Vec weight) { return MultiplyAdd(x, weight, total); }
};

struct Sum {
  static constexpr bool kWeighted = false;
  static constexpr int kGroup = 1;
  static constexpr float kIdentity = 0;
  static Vec Fold(Vec total, Vec x, Vec /*weight*/) { return total + x; }
};

struct Maximum {
  static constexpr bool kWeighted = false;
  static constexpr int kGroup = 1;
  static constexpr float kIdentity = -__builtin_inff();
  // NOLINTNEXTLINE(misc-redundant-expression)
  static Vec Fold(Vec total, Vec x, Vec /*weight*/) { return x == x ? Max(total, x) : x; }
};

// Adds up a group's totals. Lane c of totals[r] belongs to channel c xor r, so lanes move once and not at every tap.
template <int kGroup>
[[gnu::always_inline]] inline Vec Gather(const Vec* totals) {
  if constexpr (kGroup == 1) {
    return totals[0];
  } else {
    const Vec far = Gather<kGroup / 2>(totals + kGroup / 2);
    return Gather<kGroup / 2>(totals) + Shuffle<[](int lane) { return lane ^ (kGroup / 2); }>(far, far);
  }
}

template <class Operation, int kPixels, int kVectors, bool kRagged>
[[gnu::always_inline]] inline void FoldTile(const WindowRun& run, int64_t pixel, int64_t channel) {
  constexpr int kGroup = Operation::kGroup;
  const int lanes = kRagged ? static_cast<int>(run.channels - channel) : kLanes;
  Vec totals[kPixels][kVectors * kGroup];
  ORTOLAN_UNROLL for (auto& row : totals) { ORTOLAN_UNROLL for (Vec& total : row) total = Splat(Operation::kIdentity); }
  const auto& [planes, lines, taps] = run.taps;
  const int64_t x_step = run.x_step, y_step = run.y_step;
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t line = 0; line < lines.count; ++line) {
      const float* x = run.x + pixel * x_step + channel + plane * planes.x_step + line * lines.x_step;
      int64_t weight_at = channel + plane * planes.weight_step + line * lines.weight_step;
      for (int64_t tap = 0; tap < taps.count; ++tap, x += taps.x_step, weight_at += taps.weight_step) {
        ORTOLAN_UNROLL for (int row = 0; row < kPixels; ++row) {
          const float* source = x + row * x_step;
          asm("" : "+r"(source));  // Or the compiler keeps an offset for every load, and runs out of registers.
          ORTOLAN_UNROLL for (int index = 0; index < kVectors * kGroup; ++index) {
            const int lane = index / kGroup * kLanes;
            const int64_t at = weight_at + index % kGroup * y_step + lane;
            const Vec weight = Operation::kWeighted ? LoadPart(run.weights + at, kRagged, lanes) : Vec{};
            totals[row][index] = Operation::Fold(totals[row][index], LoadPart(source + lane, kRagged, lanes), weight);
          }
        }
      }
    }
  }
  Vec results[kPixels][kVectors];
  ORTOLAN_UNROLL for (int row = 0; row < kPixels; ++row) {
    ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
      results[row][vector] = Gather<kGroup>(&totals[row][vector * kGroup]);
    }
  }
  StoreTile<kRagged>(results, run.epilogue, run.y, {pixel * y_step + channel, channel, y_step, lanes});
}

// Covers the channels from `channel` on with ever narrower tiles.
template <class Operation, int kPixels, int kVectors>
[[gnu::always_inline]] inline void FoldChannels(const WindowRun& run, int64_t pixel, int64_t channel) {
  for (; channel + kVectors * kLanes <= run.channels; channel += kVectors * kLanes) {
    FoldTile<Operation, kPixels, kVectors, false>(run, pixel, channel);
  }
  if constexpr (kVectors > 1) {
    FoldChannels<Operation, kPixels, kVectors / 2>(run, pixel, channel);
  } else if (channel < run.channels) {
    FoldTile<Operation, kPixels, 1, true>(run, pixel, channel);
  }
}

// Totals take half of the registers.
template <class Operation>
void Fold(const WindowRun& run) {
  constexpr int kTotals = kRegisters / 2 / Operation::kGroup, kPixels = Min(4, kTotals);
  int64_t pixel = 0;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels) {
    FoldChannels<Operation, kPixels, Min(2, kTotals / kPixels)>(run, pixel, 0);
  }
  for (; pixel < run.pixels; ++pixel) FoldChannels<Operation, 1, Max(1, 4 / Operation::kGroup)>(run, pixel, 0);
}

template <int kGroup>
constexpr WindowKernels::Kernel ForGroupsOf() {
  if constexpr (kGroup < kLanes) return Fold<WeightedSum<kGroup>>;
  return nullptr;
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const WindowKernels& CompiledFor<WindowKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr WindowKernels kFamily = {
      {ForGroupsOf<1>(), ForGroupsOf<2>(), ForGroupsOf<4>(), ForGroupsOf<8>()}, Fold<Sum>, Fold<Maximum>};
  return kFamily;
}

}  // namespace ortolan
