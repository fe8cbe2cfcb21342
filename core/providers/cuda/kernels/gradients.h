#pragma once

// The kernels that only training needs. All floats are float32, and all arrays dense.

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// From the gradient of the result of a softmax, or of its logarithm, and that result. `dx` may be `dy`.
struct SoftmaxGradientProblem {
  const float *dy, *y;
  float* dx;
  int64_t rows, length;
  bool logarithm;
};

// Of a layer norm, or without `means` of an RMS norm. The sum of `scale_terms` over the rows is the scale's gradient.
struct NormGradientProblem {
  const float *dy, *x, *scale, *means, *inverse_deviations;
  float *dx, *scale_terms;
  int64_t rows, length;
};

// Draws what the CPU does: see kernels/training/dropout_kernels.h. With `x`, y is a float that is x / (1 - ratio) or 0,
// and may be x. Otherwise it is a boolean that says whether the element is kept.
struct DropoutProblem {
  const int64_t* seed;
  float ratio;
  int64_t count, row_length;
  const float* x;
  void* y;
};

cudaError_t Launch(const SoftmaxGradientProblem& problem, cudaStream_t stream);
cudaError_t Launch(const NormGradientProblem& problem, cudaStream_t stream);
cudaError_t Launch(const DropoutProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
