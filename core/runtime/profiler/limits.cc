#include <algorithm>
#include <atomic>

#include "base/os/os.h"
#include "kernels/simd/limit_kernels.h"
#include "runtime/profiler/clock.h"
#include "runtime/profiler/profiler.h"

namespace ortolan {
namespace {

constexpr double kCyclesPerItem = 1e6;
constexpr int64_t kItemsPerThread = 8;

// Items per second, as the best of many short tries, some of which go undisturbed even on a busy machine.
double BestRate(const Context& context, FunctionRef<float(int64_t item)> work) {
  constexpr int64_t kTries = 150;
  const int64_t items = kItemsPerThread * context.threads();
  std::atomic<float> sink = 0;
  double best = 0;
  for (int64_t attempt = 0; attempt < kTries; ++attempt) {
    const int64_t start = Nanoseconds();
    context.ParallelFor(items, kCyclesPerItem, [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) sink = work(attempt * items + item);
    });
    best = std::max(best, static_cast<double>(items) * 1e9 / static_cast<double>(Nanoseconds() - start));
  }
  return best;
}

double OperationsPerSecond(const Context& context, const LimitKernels& kernels) {
  constexpr int64_t kSteps = 50'000;
  const double rate = BestRate(context, [&](int64_t /*item*/) { return kernels.multiply_add(kSteps, 0.5F); });
  return rate * kSteps * kernels.operations_per_step;
}

double BytesPerSecond(const Context& context, const LimitKernels& kernels) {
  // Each try reads the next part of a block that is several times larger than the caches, if memory allows.
  constexpr int64_t kItemBytes = 4 << 20, kFloats = kItemBytes / sizeof(float);
  const auto affordable = static_cast<int64_t>(os::AvailableMemory() / 4 / kItemBytes);
  const int64_t items = std::clamp<int64_t>(affordable, 1, std::clamp(16 * context.threads(), 64, 512));
  const Scratch<float> memory(context, items * kFloats);
  context.ParallelFor(items, kCyclesPerItem, [&](Chunk chunk) {
    std::fill_n(memory.data() + chunk.begin * kFloats, chunk.size() * kFloats, 1.0F);
  });
  return kItemBytes *
         BestRate(context, [&](int64_t item) { return kernels.read(memory.data() + item % items * kFloats, kFloats); });
}

}  // namespace

MachineLimits MeasureLimits(const Context& context) {
  const LimitKernels& kernels = Kernels<LimitKernels>();
  return {OperationsPerSecond(context, kernels), BytesPerSecond(context, kernels)};
}

}  // namespace ortolan
