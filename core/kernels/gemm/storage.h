#pragma once

#include <cstdint>
#include <span>

#include "base/cpu/cpu.h"
#include "base/precision.h"
#include "base/threads/context.h"

namespace ortolan {

// The formats of packed floating-point weights.
enum class Storage : uint32_t {
  kFloat32,
  // These two are widened as they are used, so weights that they hold exactly give the same results as kFloat32.
  kFloat16,
  kBfloat16,
  // A group is two bfloat16, and the left-hand side is rounded to such pairs too. A row of a panel holds two rows of
  // the matrix, interleaved: b[0][0] b[1][0] b[0][1] b[1][1] and so on.
  kBfloat16Pairs,
  // Float32 in column-major order, for matrices too narrow to fill a vector.
  kColumns,
};

// Whether there is a kernel for kBfloat16Pairs.
constexpr bool MultipliesPairs(Isa isa) { return Has(isa, Isa::kAvx512Bf16); }

// Fewer weights than this, 32 KiB of float32, stay in the level-1 cache, where widening them would only cost time.
inline constexpr int64_t kFewestNarrowWeights = 1 << 13;

// Whether kFloat16 or kBfloat16 holds all these weights as they are.
bool AreExactIn(const Context& context, Storage narrow, std::span<const float> weights, Isa isa);

// The fastest format that loses no more than `precision` allows, for `weights` values in matrices of `columns`, whose
// left-hand sides come in contiguous runs of `run` values.
Storage ChooseStorage(int64_t weights, int64_t run, int64_t columns, Precision precision, Isa isa,
                      FunctionRef<bool(Storage narrow)> are_exact_in);

}  // namespace ortolan
