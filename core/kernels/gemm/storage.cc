#include "kernels/gemm/storage.h"

#include <algorithm>
#include <atomic>

#include "kernels/elementwise/half_kernels.h"
#include "kernels/gemm/float_kernels.h"

namespace ortolan {

// Weights that are not exact nearly always show it in their first block, which is tested before any thread is woken.
bool AreExactIn(const Context& context, Storage narrow, std::span<const float> weights, Isa isa) {
  constexpr int64_t kBlock = 1024;
  const auto& kernels = Kernels<HalfKernels>(isa);
  const HalfKernels::Test exact = narrow == Storage::kFloat16 ? kernels.all_float16 : kernels.all_bfloat16;
  const int64_t count = std::ssize(weights);
  const auto test = [&](int64_t block) {
    return exact(weights.data() + block * kBlock, std::min(kBlock, count - block * kBlock));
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

Storage ChooseStorage(int64_t weights, int64_t run, int64_t columns, Precision precision, Isa isa,
                      FunctionRef<bool(Storage)> are_exact_in) {
  const int lanes = Kernels<FloatKernels>(isa).float32.vector_columns;
  // Columns that would leave half of a vector empty do better with vectors along the depth.
  const bool thin = columns > 0 && columns <= std::min(ThinKernels::kMostColumns, lanes / 2) && run >= lanes;
  if (thin) return Storage::kColumns;
  if (weights < kFewestNarrowWeights) return Storage::kFloat32;
  if (precision == Precision::kBfloat16) return MultipliesPairs(isa) ? Storage::kBfloat16Pairs : Storage::kBfloat16;
  if (are_exact_in(Storage::kBfloat16)) return Storage::kBfloat16;
  return are_exact_in(Storage::kFloat16) ? Storage::kFloat16 : Storage::kFloat32;
}

}  // namespace ortolan
