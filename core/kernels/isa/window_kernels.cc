#include "kernels/window_kernels.h"

#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

struct WeightedSum {
  static constexpr bool kWeighted = true;
  static constexpr float kIdentity = 0;
  static Vec Fold(Vec total, Vec x, Vec weight) { return MultiplyAdd(x, weight, total); }
};

struct Sum {
  static constexpr bool kWeighted = false;
  static constexpr float kIdentity = 0;
  static Vec Fold(Vec total, Vec x, Vec /*weight*/) { return total + x; }
};

struct Maximum {
  static constexpr bool kWeighted = false;
  static constexpr float kIdentity = -__builtin_inff();
  // NOLINTNEXTLINE(misc-redundant-expression)
  static Vec Fold(Vec total, Vec x, Vec /*weight*/) { return x == x ? Max(total, x) : x; }
};

template <class Operation, int kPixels, int kVectors, bool kRagged>
[[gnu::always_inline]] inline void FoldTile(const WindowRun& run, int64_t pixel, int64_t channel) {
  const int lanes = kRagged ? static_cast<int>(run.channels - channel) : kLanes;
  Vec totals[kPixels][kVectors];
  ORTOLAN_UNROLL for (auto& row : totals) { ORTOLAN_UNROLL for (Vec& total : row) total = Splat(Operation::kIdentity); }
  const auto& [planes, lines, taps] = run.taps;
  const int64_t x_step = run.x_step;
  for (int64_t plane = 0; plane < planes.count; ++plane) {
    for (int64_t line = 0; line < lines.count; ++line) {
      const float* x = run.x + pixel * x_step + channel + plane * planes.x_step + line * lines.x_step;
      int64_t weight_at = channel + plane * planes.weight_step + line * lines.weight_step;
      for (int64_t tap = 0; tap < taps.count; ++tap, x += taps.x_step, weight_at += taps.weight_step) {
        ORTOLAN_UNROLL for (int vector = 0; vector < kVectors; ++vector) {
          const int lane = vector * kLanes;
          const Vec weight = Operation::kWeighted ? LoadPart(run.weights + weight_at + lane, kRagged, lanes) : Vec{};
          ORTOLAN_UNROLL for (int row = 0; row < kPixels; ++row) {
            Vec& total = totals[row][vector];
            total = Operation::Fold(total, LoadPart(x + row * x_step + lane, kRagged, lanes), weight);
          }
        }
      }
    }
  }
  StoreTile<kRagged>(totals, run.finish, run.y, {pixel * run.y_step + channel, channel, run.y_step, lanes});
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

template <class Operation>
void Fold(const WindowRun& run) {
  constexpr int kPixels = 4;
  int64_t pixel = 0;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels)
    FoldChannels<Operation, kPixels, kRegisters / 8>(run, pixel, 0);
  for (; pixel < run.pixels; ++pixel) FoldChannels<Operation, 1, 8>(run, pixel, 0);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const WindowKernels& CompiledFor<WindowKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr WindowKernels kFamily = {Fold<WeightedSum>, Fold<Sum>, Fold<Maximum>};
  return kFamily;
}

}  // namespace ortolan
