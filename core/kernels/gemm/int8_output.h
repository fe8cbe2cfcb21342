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
#include "kernels/elementwise/int8_element_kernels.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

// The `parameters` of an output stage. The bias and a float residual are those of the block's epilogue.
struct Int8Output {
  int64_t matrix_rows, matrix_columns;  // Of one product of the batch.

  // These are [product, column], but `row_sums` is [product, row]. It is read only if there are `weight_zeros`.
  const uint32_t *shifts, *totals, *weight_zeros, *row_sums;
  uint32_t input_zero;
  // An exact sum becomes the real number ((sum + offset) input_scale weight_scale + bias) / divisor.
  const int32_t* offsets;      // Or null.
  const float* weight_scales;  // Or null, for 1.
  float input_scale, divisor;
  Requantization result;  // Where the real numbers are not rounded, only its bounds are used.

  // The steps that `to_int8` may then take, each from the level before it, counted from its zero point.
  // The first gives biased(level_factor late_scale level + late_bias / bias_divisor).
  const float *late_bias, *late_scales;  // [product, column], or null. Null scales are 1.
  float level_factor, bias_divisor;
  Requantization biased;
  // The second gives total(own_factor level + residual).
  const uint8_t *residual, *results;  // The two are laid out alike. The first may be null.
  bool rounds_own;
  float own_factor;
  Dequantization of_residual;
  Requantization total;
  // The third looks the byte up.
  const uint8_t* table;  // Or null.
  Int8ElementKernels::LookUp look_up;

  // `through_floats` finishes this epilogue on the real numbers, and gives total(own_factor real).
  Epilogue rest;
  int64_t columns_between_products;
};

// No multiplication is fused with an addition, so every instruction set gives the same bits.
struct Int8OutputKernels {
  OutputStage to_int32, to_float32, to_int8, through_floats;
};

}  // namespace ortolan
