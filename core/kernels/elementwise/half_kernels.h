#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/matrix_view.h"

namespace ortolan {

// Between floats and the 16-bit forms of Storage. Rounding is to the nearest, with ties to even.
struct HalfKernels {
  using Test = bool (*)(const float* values, int64_t count);
  // Reads and writes whole vectors, even past the end.
  using Widen = void (*)(const uint16_t* from, int64_t count, float* to);

  Test all_float16, all_bfloat16;
  Widen widen_float16, widen_bfloat16;

  void (*round_to_bfloat16)(const float* from, int64_t count, uint16_t* to);

  // Makes a row of pairs from two rows of a right-hand side.
  void (*pair_rows)(const float* even, const float* odd, int64_t count, uint32_t* to);

  // Pairs the neighbours in each dense row of a left-hand side, and an odd last one with zero. Needs MultipliesPairs.
  void (*pair_columns)(const MatrixView& matrix, float* to, int64_t stride);
};

}  // namespace ortolan
