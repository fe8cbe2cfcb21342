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
  const void *scale, *bias;  // Of the rows' type and length. The bias may be null.
};

// Along the middle axis of [outer, length, inner].
struct Lines {
  DataType type;
  const void* x;
  void* y;
  int64_t outer, length, inner;
};

struct ReduceProblem {
  enum Kind : uint8_t { kSum, kMean, kMax, kMin, kL2 };

  Lines lines;
  Kind kind;
};

struct CumulativeSumProblem {
  Lines lines;
  bool exclusive, reverse;
};

cudaError_t Launch(const SoftmaxProblem& problem, cudaStream_t stream);
cudaError_t Launch(const NormProblem& problem, cudaStream_t stream);
cudaError_t Launch(const ReduceProblem& problem, cudaStream_t stream);
cudaError_t Launch(const CumulativeSumProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
