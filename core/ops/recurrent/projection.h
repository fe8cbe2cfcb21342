#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// A float32 or float64 matrix that multiplies rows many times, with a bias.
class Projection {
 public:
  // `weights` is [outputs, inputs], and `bias` is [outputs] or no tensor.
  Projection(const Context& context, const Tensor& weights, const Tensor& bias);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  // The weights: packed if they are float32, and otherwise transposed.
  Tensor& matrix() { return matrix_; }

  // Writes to, or with `add` adds to, rows that are `y_stride` apart. Those of `x` are adjacent.
  void Apply(const Context& context, const float* x, int64_t rows, float* y, int64_t y_stride, bool add) const;
  void Apply(const Context& context, const double* x, int64_t rows, double* y, int64_t y_stride, bool add) const;

 private:
  int64_t inputs_, outputs_;
  Tensor matrix_;
  Tensor bias_;
};

}  // namespace ortolan
