#pragma once

#include <cstdint>
#include <optional>

#include "base/threads/context.h"
#include "kernels/gemm/gemm.h"
#include "tensor/tensor.h"

namespace ortolan {

// A float32 or float64 matrix that multiplies rows many times, with a bias. It owns its memory.
class Projection {
 public:
  // `weights` is [outputs, inputs], and `bias` is [outputs] or no tensor.
  Projection(const Context& context, const Tensor& weights, const Tensor& bias);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }

  // Writes to, or with `add` adds to, rows that are `y_stride` apart. Those of `x` are adjacent.
  void Apply(const Context& context, const float* x, int64_t rows, float* y, int64_t y_stride, bool add) const;
  void Apply(const Context& context, const double* x, int64_t rows, double* y, int64_t y_stride, bool add) const;

 private:
  int64_t inputs_, outputs_;
  std::optional<Owned<MatrixLayout>> packed_;  // Float32.
  Tensor transposed_;                          // Float64.
  Tensor bias_;
};

}  // namespace ortolan
