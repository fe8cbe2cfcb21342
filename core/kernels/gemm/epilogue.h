#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// What a product or a convolution does to each sum before it stores it: activation(scale sum + bias + residual).
//
// A micro-kernel applies the scale, the bias, the residual and a kClip activation while the sums are in registers. It
// ignores any other activation, which the driver applies with ActivateUnlessClamped once a block is complete.
struct Epilogue {
  float scale = 1;
  const float* bias = nullptr;      // One for each column, or null.
  const float* residual = nullptr;  // Laid out as the result is, and possibly the same memory; or null.
  ScalarFunction activation;

  // The epilogue of the results that start `offset` elements into the output, in column `column`.
  Epilogue At(int64_t offset, int64_t column) const {
    return {scale, bias != nullptr ? bias + column : nullptr, residual != nullptr ? residual + offset : nullptr,
            activation};
  }
};

// Applies an activation that the micro-kernel left out, to a block of results that is still in the cache.
void ActivateUnlessClamped(const ScalarFunction& activation, float* y, int64_t rows, int64_t columns, int64_t stride,
                           Isa isa);

}  // namespace ortolan
