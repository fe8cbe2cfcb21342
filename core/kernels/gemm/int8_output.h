#pragma once

// The output stages of int8 products, which turn a micro-kernel's raw sums into results.
//
// A kernel sums (x - input_shift) w, for uint8 inputs x and int8 weights w. With zero points zx and zw, the sum that is
// wanted follows from that and a few sums over the depth, most of which are made when the weights are packed:
//
//     sum((x - zx) (w - zw))  =  raw sum  +  input_shift sum(w)  -  zx sum(w - zw)  -  zw sum(x)
//                                            `shifts`               `totals`           `row_sums`

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

// A real number x becomes the 8-bit value clamp(round(x), low, high) + zero.
struct Requantization {
  float low, high;
  int32_t zero;
};

// The `parameters` of an output stage. The bias and a float residual are those of the block's epilogue.
struct Int8Output {
  int64_t matrix_rows, matrix_columns;  // Of one product of the batch.

  // These are [product, column], but `row_sums` is [product, row]. It is read only if there are `weight_zeros`.
  const uint32_t *shifts, *totals, *weight_zeros, *row_sums;
  uint32_t input_zero;
  // An exact sum becomes the real number ((sum + offset) input_scale weight_scale + bias) / divisor.
  const int32_t* offsets;  // Or null.
  const float* weight_scales;
  float input_scale, divisor;

  Requantization result;  // For floats, only its bounds are used.

  // With an 8-bit residual, what is stored is total(own_factor result + residual_factor ((residual ^ flip) - zero)).
  const uint8_t* residual;  // Laid out as all the results are, or null.
  float own_factor, residual_factor;
  uint32_t residual_flip, residual_zero;
  Requantization total;
};

// No multiplication is fused with an addition, so every instruction set gives the same bits.
struct Int8OutputKernels {
  OutputStage to_int32, to_float32, to_int8;

  // Requantises x / scale. NaN gives the lowest value.
  void (*quantize)(const float* x, float scale, Requantization to, uint8_t* y, int64_t count);
};

}  // namespace ortolan
