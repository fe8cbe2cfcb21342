#pragma once

// Kernels that need a whole line of a dense array to make any of it.

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

struct Rows {
  DataType type;
  const void* x;
  void* y;
  int64_t count, length;
};

struct SoftmaxProblem {
  Rows rows;
  bool logarithm;
};

struct NormProblem {
  Rows rows;
  bool centered;
  float epsilon;
  const void *scale, *bias;           // Of the rows' type and length. The bias may be null.
  float *means, *inverse_deviations;  // For each row, or null.
};

// Along the middle axis of [outer, length, inner].
struct Lines {
  DataType type;
  const void* x;
  void* y;
  int64_t outer, length, inner;
};

// y[outer, part, inner] = root(fold of term(x) over that part of the line / divisor)
struct ReduceProblem {
  enum Fold : uint8_t { kSum, kMax, kMin };

  Lines lines;
  Fold fold;
  int64_t parts = 1;
  bool wide = false;  // Whether y is float32 or int64, and not of the type of x.
  int64_t divisor = 1;
  // These are for floats. A term is (x - center[outer, inner])^2 if `squares`, with 0 for no centers.
  bool squares = false, root = false;
  const float* centers = nullptr;
};

// y = (x - mean) / sqrt(variance + epsilon) scale + bias, for x of [images, before, channels, after].
struct ChannelNormProblem {
  DataType type;
  const void* x;
  void* y;
  int64_t images, before, channels, after;
  float epsilon;
  const float *means, *variances;  // [images, groups], or with an `image_stride` of 0 the same for all.
  int64_t image_stride, channels_per_group;
  const float *scales, *biases;
  int64_t channels_per_scale;
};

struct CumulativeSumProblem {
  Lines lines;
  bool exclusive, reverse;
};

cudaError_t Launch(const SoftmaxProblem& problem, cudaStream_t stream);
cudaError_t Launch(const NormProblem& problem, cudaStream_t stream);
cudaError_t Launch(const ReduceProblem& problem, cudaStream_t stream);
cudaError_t Launch(const ChannelNormProblem& problem, cudaStream_t stream);
cudaError_t Launch(const CumulativeSumProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
