#pragma once

// Work on dense tensors of int8 or uint8 that have one scale and one zero point.

#include <cstdint>

#include "base/threads/context.h"
#include "kernels/elementwise/int8_element_kernels.h"
#include "kernels/elementwise/scalar_op.h"

namespace ortolan {

// An 8-bit value q stands for the real number (q - zero) scale.
struct QuantParams {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;

  int32_t lowest() const { return is_signed ? -128 : 0; }
  friend bool operator==(const QuantParams&, const QuantParams&) = default;
};

// For real numbers that have been divided by the scale. It includes the activation if that is a kClip.
Requantization RequantizationOf(const QuantParams& params, const ScalarFunction& activation = {});
// Gives the real numbers, divided by `divisor`.
Dequantization DequantizationOf(const QuantParams& params, float divisor = 1);

inline Int8ElementKernels::LookUp LookUpKernel(Isa isa = ActiveIsa()) {
  const auto& kernels = Kernels<Int8ElementKernels>(isa);
  return Has(isa, Isa::kAvx512Vbmi) ? kernels.look_up_by_permutes : kernels.look_up;
}

// y = saturate(round(x / scale) + zero), where NaN gives the lowest value.
void QuantizeToInt8(const Context& context, const float* x, const QuantParams& params, uint8_t* y, int64_t count,
                    Isa isa = ActiveIsa());
void DequantizeInt8(const Context& context, const uint8_t* x, const QuantParams& params, float* y, int64_t count,
                    Isa isa = ActiveIsa());

// The range of 0 and of the values that are not NaN.
FloatRange RangeWithZero(const Context& context, const float* x, int64_t count, Isa isa = ActiveIsa());

// The uint8 parameters that DynamicQuantizeLinear chooses for such a range.
QuantParams ParamsCovering(FloatRange range);

// Both scales must be positive.
Int8Softmax PrepareSoftmax(const QuantParams& x, const QuantParams& y);
// Along each row of a dense matrix. `y` may be `x`.
void SoftmaxInt8(const Context& context, const Int8Softmax& softmax, const uint8_t* x, uint8_t* y, int64_t rows,
                 int64_t length, Isa isa = ActiveIsa());

}  // namespace ortolan
