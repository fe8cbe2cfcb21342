#include "kernels/simd/limit_kernels.h"

#include "kernels/simd/lanes.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Independent sums, enough to hide the latency of every unit that multiplies, and all in registers.
constexpr int kChains = kRegisters * 3 / 4;

float MultiplyAndAdd(int64_t steps, float factor) {
  const Vec factors = Splat(factor);
  Vec sums[kChains];
#pragma GCC unroll 24
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = factors + static_cast<float>(chain);
  for (int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Vec& sum : sums) sum = MultiplyAdd(sum, factors, factors);
  }
  Vec total = {};
#pragma GCC unroll 24
  for (const Vec& sum : sums) total += sum;
  return SumOfLanes(total);
}

// One stream alone does not keep enough reads in flight.
float Read(const float* x, int64_t count) {
  constexpr int kStreams = 4;
  const int64_t length = count / kStreams;
  Vec sums[kStreams] = {};
  for (int64_t i = 0; i < length; i += kLanes) {
#pragma GCC unroll 4
    for (int stream = 0; stream < kStreams; ++stream) sums[stream] += Load(x + stream * length + i);
  }
  return SumOfLanes(sums[0] + sums[1] + sums[2] + sums[3]);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LimitKernels& CompiledFor<LimitKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr LimitKernels kFamily = {2 * kLanes * kChains, MultiplyAndAdd, Read};
  return kFamily;
}

}  // namespace ortolan
