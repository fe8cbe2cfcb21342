#pragma once

#include <cstdint>

#include "kernels/byte_kernels.h"

namespace ortolan {

// For kernels with two words in a step: see byte_hazards.h. Each run of each row of a band has a byte of marks for
// every kMarkedWords words, with a bit for the first word of each step. Zeros fill the last 8 bytes of a band's marks.
struct ByteHazardKernels {
  static constexpr int kMarkedWords = 8;

  // Marks the steps where four inputs that share an int16 have a squared norm above safe_norms[run, word], which is
  // read in whole vectors, and gives their number.
  int64_t (*mark)(const BytePanel& band, const int32_t* safe_norms, uint8_t* marks);

  // Corrects the sums that ByteKernels::multiply has left, for the marked steps.
  void (*mend)(const BytePanel& panel, const uint8_t* marks, int64_t sum_stride);
};

}  // namespace ortolan
