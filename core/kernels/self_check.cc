#include <algorithm>
#include <atomic>
#include <bit>
#include <vector>

#include "base/log.h"
#include "kernels/dispatch.h"
#include "kernels/gemm/amx_kernels.h"
#include "kernels/gemm/int8_kernels.h"

namespace ortolan {
namespace {

// Enough for whole and partial tiles along the rows and the depth, with every kernel.
constexpr int64_t kRows = 19, kDepth = 88;

// Bytes of every size and sign, in an order with no short period.
uint8_t Scrambled(int64_t index) { return static_cast<uint8_t>(static_cast<uint64_t>(index) * 2654435761U >> 13); }

[[maybe_unused]] bool MultipliesInt8(const MicroKernel& kernel, int input_shift) {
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

// The values are small integers, whose sums are exact in any order.
[[maybe_unused]] bool MultipliesPairs(const MicroKernel& kernel) {
  const int64_t columns = kernel.tile_columns;
  std::vector<uint16_t> a(kRows * kDepth), b(kDepth * columns);
  int64_t index = 0;
  const auto next = [&] {
    return static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(Scrambled(index++) - 128)) >> 16);
  };
  for (auto* halves : {&a, &b}) std::ranges::generate(*halves, next);
  std::vector<float> sums(kRows * columns);
  kernel.multiply({kRows, columns, kDepth / 2, {a.data(), 2 * kDepth}, {b.data(), columns}, sums.data(), columns});
  kernel.leave_thread();
  const auto widened = [](uint16_t half) { return std::bit_cast<float>(uint32_t{half} << 16); };
  for (int64_t at = 0; at < kRows * columns; ++at) {
    for (int64_t k = 0; k < kDepth; ++k) {
      sums[at] -= widened(a[at / columns * kDepth + k]) * widened(b[(k / 2 * columns + at % columns) * 2 + k % 2]);
    }
    if (sums[at] != 0) return false;
  }
  return true;
}

template <Isa kFeature>
bool Check() {
  bool right = false;
  if constexpr (Has(kBuiltIsa, kFeature) && kFeature == Isa::kAmx) {
    const AmxKernels& kernels = CompiledFor<AmxKernels, kFeature>();
    if (!kernels.acquire()) {
      Logger().Log(Severity::kInfo, "the system does not let this process use AMX");
      return false;
    }
    right = MultipliesInt8(kernels.int8, 0) && MultipliesPairs(kernels.bfloat16_pairs);
  } else if constexpr (Has(kBuiltIsa, kFeature)) {
    const Int8Kernels& kernels = CompiledFor<Int8Kernels, kFeature>();
    right = MultipliesInt8(kernels.dense, kernels.input_shift);
  }
  if (!right)
    Logger().Log(Severity::kWarning, "the {} kernels failed their self-check and are not used", Name(kFeature));
  return right;
}

bool Check(Isa feature) {
  switch (feature) {
    case Isa::kAvxVnni: return Check<Isa::kAvxVnni>();
    case Isa::kAmx: return Check<Isa::kAmx>();
    case Isa::kNeonDot: return Check<Isa::kNeonDot>();
    case Isa::kNeonI8mm: return Check<Isa::kNeonI8mm>();
    default: return true;
  }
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
