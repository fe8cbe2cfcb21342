#pragma once

// Tensor cores multiply 16-bit weights only by 16-bit numbers. To keep a float32 operand's range and nearly all of its
// digits, each of its rows is written as two such rows, and their two products are added:
//
//   x = scale (high + low),  high = round(x / scale),  low = round(x / scale - high)
//   x w = scale (high w + low w)

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

struct SplitProblem {
  DataType type;
  const float* x;
  void* parts;    // [2, rows, length]: the high rows, and then the low ones.
  float* scales;  // A power of two for each row.
  int64_t rows, length;
};

struct JoinProblem {
  const float *products, *scales;  // As above.
  const float* bias;               // May be null.
  float* y;
  int64_t rows, length;
};

cudaError_t Launch(const SplitProblem& problem, cudaStream_t stream);
cudaError_t Launch(const JoinProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
