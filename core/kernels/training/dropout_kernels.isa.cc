#include "kernels/training/dropout_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

using Words = uint32_t __attribute__((vector_size(sizeof(Vec))));

constexpr int kHalfBlock = DropoutDraw::kBlock / 2;

// Each round depends on the one before, so kCount vectors of counters are interleaved to hide the latency.
template <int kCount>
[[gnu::always_inline]] inline void Threefry(uint64_t seed, Words (&a)[kCount], Words (&b)[kCount]) {
  constexpr int kRounds = 13, kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = static_cast<uint32_t>(seed), high = static_cast<uint32_t>(seed >> 32);
  const uint32_t keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  ORTOLAN_UNROLL for (int round = 0; round < kRounds; ++round) {
    ORTOLAN_UNROLL for (int i = 0; i < kCount; ++i) {
      if (const uint32_t turn = round / 4; round % 4 == 0) {
        a[i] += keys[turn % 3];
        b[i] += keys[(turn + 1) % 3] + turn;
      }
      a[i] += b[i];
      b[i] = (b[i] << kRotations[round % 8] | b[i] >> (32 - kRotations[round % 8])) ^ a[i];
    }
  }
}

template <int kCount>
[[gnu::always_inline]] inline void DrawFrom(int64_t counter, uint64_t seed, int64_t row, uint32_t threshold, float kept,
                                            float* factors) {
  Words a[kCount], b[kCount];
  ORTOLAN_UNROLL for (int i = 0; i < kCount; ++i) {
    a[i] = (Words)LaneNumbers() + static_cast<uint32_t>(counter + i * kLanes);
    b[i] = Words{} + static_cast<uint32_t>(row);
  }
  Threefry(seed, a, b);
  ORTOLAN_UNROLL for (int i = 0; i < kCount; ++i, counter += kLanes) {
    float* to = factors + counter + (counter & -kHalfBlock);
    Store(to, a[i] < threshold ? Vec{} : Splat(kept));
    Store(to + kHalfBlock, b[i] < threshold ? Vec{} : Splat(kept));
  }
}

void Draw(const DropoutDraw& dropout, int64_t row, int64_t columns, float kept, float* factors) {
  constexpr int kTogether = 4;
  const uint64_t seed = dropout.seed;
  const uint32_t threshold = dropout.ratio < 1 ? static_cast<uint32_t>(dropout.ratio * 0x1p32) : 0;
  if (dropout.ratio >= 1) kept = 0;
  const int64_t counters = (columns + DropoutDraw::kBlock - 1) / DropoutDraw::kBlock * kHalfBlock;
  int64_t counter = 0;
  for (; counter + kTogether * kLanes <= counters; counter += kTogether * kLanes) {
    DrawFrom<kTogether>(counter, seed, row, threshold, kept, factors);
  }
  for (; counter < counters; counter += kLanes) DrawFrom<1>(counter, seed, row, threshold, kept, factors);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const DropoutKernels& CompiledFor<DropoutKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr DropoutKernels kFamily = {ORTOLAN_ISA::Draw};
  return kFamily;
}

}  // namespace ortolan
