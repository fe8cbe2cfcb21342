#include "kernels/gemm/storage.h"

#include <algorithm>
#include <atomic>

#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/float_kernels.h"

namespace ortolan {
namespace {

// Weights that are not exact nearly always show it in their first block, which is tested before any thread is woken.
bool AllAre(const Context& context, std::span<const float> values, HalfKernels::Test exact) {
  constexpr int64_t kBlock = 1024;
  const int64_t count = std::ssize(values);
  const auto test = [&](int64_t block) {
    return exact(values.data() + block * kBlock, std::min(kBlock, count - block * kBlock));
  };
  if (!test(0)) return false;
  std::atomic<bool> all = true;
  context.ParallelFor(CeilDivide(count, kBlock), kBlock / 2.0, [&](Chunk chunk) {
    for (int64_t block = chunk.begin; block < chunk.end && all.load(std::memory_order_relaxed); ++block) {
      if (!test(block)) all.store(false, std::memory_order_relaxed);
    }
  });
  return all;
}

}  // namespace

Storage ChooseStorage(const Context& context, std::span<const float> weights, int64_t run, int64_t columns,
                      Precision precision, Isa isa) {
  const int lanes = Kernels<FloatKernels>(isa).float32.vector_columns;
  // Columns that would leave half of a vector empty do better with vectors along the depth.
  const bool thin = columns > 0 && columns <= std::min(ThinKernels::kMostColumns, lanes / 2) && run >= lanes;
  if (thin) return Storage::kColumns;
  if (std::ssize(weights) < kFewestNarrowWeights) return Storage::kFloat32;
  if (precision == Precision::kBfloat16) return MultipliesPairs(isa) ? Storage::kBfloat16Pairs : Storage::kBfloat16;
  const auto& kernels = Kernels<HalfKernels>(isa);
  if (AllAre(context, weights, kernels.all_bfloat16)) return Storage::kBfloat16;
  return AllAre(context, weights, kernels.all_float16) ? Storage::kFloat16 : Storage::kFloat32;
}

}  // namespace ortolan
