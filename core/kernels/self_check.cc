#include <algorithm>
#include <atomic>
#include <bit>
#include <vector>

#include "base/log.h"
#include "kernels/dispatch.h"
#include "kernels/gemm/int8_kernels.h"

namespace ortolan {
namespace {

// Enough for whole and partial tiles along the rows and the depth, with every kernel.
constexpr int64_t kRows = 51, kDepth = 152;

// Bytes of every size and sign, in an order with no short period.
uint8_t Scrambled(int64_t index) { return static_cast<uint8_t>(static_cast<uint64_t>(index) * 2654435761U >> 13); }

bool MultipliesInt8(const MicroKernel& kernel, int input_shift) {
  const int64_t columns = kernel.tile_columns, group = kernel.depth_group, run_offset = 0;
  std::vector<uint8_t> a(kRows * kDepth), b(kDepth * columns);
  int64_t index = 0;
  for (auto* bytes : {&a, &b}) std::ranges::generate(*bytes, [&] { return Scrambled(index++); });
  const uint8_t* rows[kRows];
  for (int64_t row = 0; row < kRows; ++row) rows[row] = &a[row * kDepth];
  std::vector<int32_t> sums(kBandRows * columns);
  const Int8Parameters parameters = {.run_offsets = &run_offset};
  if (kernel.enter_thread != nullptr) kernel.enter_thread();
  kernel.multiply({.rows = kRows,
                   .columns = columns,
                   .depth = kDepth / group,
                   .a = {rows, sizeof rows[0]},
                   .b = {b.data(), columns},
                   .c = sums.data(),
                   .c_stride = columns,
                   .parameters = &parameters});
  if (kernel.leave_thread != nullptr) kernel.leave_thread();
  for (int64_t at = 0; at < kRows * columns; ++at) {
    for (int64_t k = 0; k < kDepth; ++k) {
      const auto weight = static_cast<int8_t>(b[(k / group * columns + at % columns) * group + k % group]);
      sums[at] -= (rows[at / columns][k] - input_shift) * weight;
    }
    if (sums[at] != 0) return false;
  }
  return true;
}

template <Isa kFeature>
bool CheckInt8Table() {
  if constexpr (Has(kBuiltIsa, kFeature)) {
    const Int8Kernels& kernels = CompiledFor<Int8Kernels, kFeature>();
    return MultipliesInt8(kernels.dense, kernels.input_shift);
  }
  return false;
}

bool Check(Isa feature) {
  const bool right = feature == Isa::kAvxVnni   ? CheckInt8Table<Isa::kAvxVnni>()
                     : feature == Isa::kNeonDot ? CheckInt8Table<Isa::kNeonDot>()
                                                : CheckInt8Table<Isa::kNeonI8mm>();
  if (!right)
    Logger().Log(Severity::kWarning, "the {} kernels failed their self-check and are not used", Name(feature));
  return right;
}

}  // namespace

bool PassesSelfCheck(Isa feature) {
  // Threads that come at once all check, and agree. A lock could be left held by a fork.
  enum Verdict : uint8_t { kUnknown, kPassed, kFailed };
  static constinit std::atomic<Verdict> verdicts[33] = {};
  auto& verdict = verdicts[std::bit_width(static_cast<uint32_t>(feature))];
  if (verdict == kUnknown) verdict = Check(feature) ? kPassed : kFailed;
  return verdict == kPassed;
}

}  // namespace ortolan
