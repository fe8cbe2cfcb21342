#pragma once

#include <cstdint>
#include <span>

#include "base/cpu/cpu.h"
#include "base/precision.h"
#include "base/threads/context.h"

namespace ortolan {

// How packed weights lie in memory.
enum class Storage : uint8_t {
  kFloat32,
  // These two are widened as they are used, so weights that they hold exactly give the very results of kFloat32.
  kFloat16,
  kBfloat16,
  // Two neighbours along the depth share the place of one float, and so do those of the other operand once it is
  // rounded. Only the instruction that multiplies tells a pair from a float: to all other code the depth is halved.
  kBfloat16Pairs,
  // Float32, a column after another, for matrices too narrow to fill a vector.
  kColumns,
};

// Whether there are kernels for kBfloat16Pairs, and this processor runs them.
constexpr bool MultipliesPairs(Isa isa) { return Has(isa, Isa::kAvx512Bf16); }

// Weights that are fewer stay in the cache, where widening them would only cost time.
inline constexpr int64_t kFewestNarrowWeights = 1 << 13;

// The fastest that loses no more than `precision` allows, for matrices of `columns` whose left-hand sides come in
// contiguous pieces of `run`.
Storage ChooseStorage(const Context& context, std::span<const float> weights, int64_t run, int64_t columns,
                      Precision precision, Isa isa);

}  // namespace ortolan
