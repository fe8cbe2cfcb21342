#pragma once

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// y[outer, pick, :] = x[outer, indices[outer, pick, :]..., :], all dense.
struct GatherProblem {
  static constexpr int kMostCoordinates = 8;

  const void* x;
  const int64_t* indices;
  void* y;
  int64_t outer, picks, slice_bytes;
  int64_t indices_stride;  // From one outer index to the next. 0 repeats them.
  int coordinates;
  int64_t sizes[kMostCoordinates];
  bool negative_counts_back;
  FaultSite bad_index;
};

// y[i] = start + i delta, in the widest type of its kind.
struct RangeProblem {
  DataType type;
  void* y;
  int64_t count;
  int64_t integer_start, integer_delta;
  double start, delta;
};

cudaError_t Launch(const GatherProblem& problem, cudaStream_t stream);
cudaError_t Launch(const RangeProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
