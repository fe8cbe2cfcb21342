#pragma once

#include <cstdint>

#include "kernels/gemm/int8_kernels.h"

namespace ortolan {

// For kernels with two words in a step: see int8_overflow.h. Each step of a band has a mark, with a bit for each row.
// Arrays by step or by word are taken in whole vectors, even past their end.
struct Int8SaturationKernels {
  static_assert(Int8Kernels::kMostRows <= 64);

  // Sets the bits of the rows where four inputs that share an int16 have a squared norm above their safe one.
  void (*mark)(const Int8Panel& band, const int32_t* safe_norms, uint64_t* marks);

  // Corrects the sums that Int8Kernels::multiply has left, for the marked rows of each step.
  void (*mend)(const Int8Panel& panel, const uint64_t* marks, int64_t sum_stride);
};

}  // namespace ortolan
