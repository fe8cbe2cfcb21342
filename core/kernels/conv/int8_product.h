#pragma once

// Matrix products of int8 and uint8. Sums are exact, and are the same on every instruction set.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/conv/int8_filter.h"
#include "kernels/elementwise/int8_elements.h"
#include "kernels/gemm/driver.h"

namespace ortolan {

// An Epilogue between dequantisation and requantisation. A sum stands for the real number
// (sum + offset) input scale * weight scale, and `real` is applied to that.
struct Int8Epilogue {
  enum Output : uint8_t { kSums, kFloats, kInt8 };

  // The sum of an 8-bit result and something else, which is quantised again after a kClip or no activation.
  struct Sum {
    QuantParams params;
    ScalarFunction activation;
  };

  Output output = kSums;
  // One for each output channel, or null.
  const int32_t* offsets = nullptr;
  const float* weight_scales = nullptr;
  Epilogue real;  // With kInt8, its chain reads no operand.
  QuantParams params;

  // A quantised graph rounds after each of its nodes, and so do these further steps, which come in this order. Each is
  // left out if its pointer is null. They need kInt8, and a `real` with nothing but a bias and a kClip.
  const float* late_bias = nullptr;    // One for each output channel.
  const float* late_scales = nullptr;  // Likewise, for the result before `late_bias` is added; or null.
  Sum biased;
  const uint8_t* int8_residual = nullptr;  // Laid out as the result is, and possibly the same memory.
  QuantParams residual_params;
  Sum total;
  bool unrounded = false;          // Whether the residual is added to the real number itself, in place of `params`.
  const uint8_t* table = nullptr;  // What each of the 256 bytes becomes.
};

// Rows of uint8, as gemm/int8_kernels.h describes them, for each matrix of a filter.
struct Int8Rows {
  const LeftOperand& operand;
  const int64_t* run_offsets;
  int64_t count;
  QuantParams params;
};

// Where the results of a filter's matrices go: side by side as the groups of a convolution, or one below another.
enum class Int8Results : uint8_t { kSideBySide, kStacked };

void MultiplyByFilter(const Context& context, const Int8Rows& x, const Int8Filter& filter, Int8Results results, void* y,
                      const Int8Epilogue& epilogue);

// Matrices of one size and one set of strides.
struct Int8Stack {
  BasicMatrixView<uint8_t> matrix;
  const int64_t* offsets;  // Of each from `matrix`.
  QuantParams params;
};

// y = epilogue(a b) for two stacks that both arrive at run time. The rows of `a` are dense, and so is `y`. If there
// are `b_zeros`, [product, column], they replace the zero point of `b`. The epilogue has no arrays by column but the
// bias and those of its chain.
void MultiplyInt8(const Context& context, int64_t products, const Int8Stack& a, const Int8Stack& b,
                  const int32_t* b_zeros, void* y, const Int8Epilogue& epilogue, Isa isa = ActiveIsa());

}  // namespace ortolan
