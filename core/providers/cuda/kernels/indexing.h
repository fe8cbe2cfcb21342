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

// Says where in another array each item lies: at its own coordinates times `strides`, plus its indices times theirs.
// An item with a bad or ignored index gets -1.
struct PlacesProblem {
  static constexpr int kMostAxes = 8;

  struct Axis {
    int64_t size, stride;
  };

  const int64_t* indices;  // [count, coordinates]
  int64_t* places;
  int64_t count;
  int rank, coordinates;
  Axis own[kMostAxes], indexed[kMostAxes];
  bool negative_counts_back, ignores;
  int64_t ignored;
  FaultSite bad_index;
};

// Merges updates[i, :] into y[places[i], :]. `order` lists the items by rising place, so those of one place are merged
// by one thread in their own order, and the bits never vary.
struct ScatterProblem {
  enum Merge : uint8_t { kReplace, kAdd, kMultiply, kMax, kMin };

  DataType type;
  Merge merge;
  const void* updates;
  void* y;
  const int64_t *places, *order;
  int64_t count, length;
};

// One pass of a merge sort that keeps only the first `kept` of each line. It lists indices, and never moves a key.
//
// Before it, each stretch of `span` keys has a sorted list of at most `kept` indices. It merges kFanIn lists into one:
// a thread finds the rank of one entry by a binary search in each of the other lists.
struct MergeProblem {
  static constexpr int64_t kFanIn = 16;

  DataType type;
  const void* keys;     // [lines, length]
  const int64_t* from;  // [lines, stretches, min(kept, span)], or null where the span is 1.
  int64_t* to;
  int64_t lines, length, kept, span;
  bool largest_first, nan_first, later_first;
};

// y[outer, output, inner] = the sum over taps of weights[output, tap] x[outer, indices[output, tap], inner]
struct ResampleProblem {
  DataType type;
  const void* x;
  void* y;
  int64_t outer, inputs, outputs, inner, taps;
  const int64_t* indices;
  const float* weights;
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
cudaError_t Launch(const PlacesProblem& problem, cudaStream_t stream);
cudaError_t Launch(const ScatterProblem& problem, cudaStream_t stream);
cudaError_t Launch(const MergeProblem& problem, cudaStream_t stream);
cudaError_t Launch(const ResampleProblem& problem, cudaStream_t stream);
cudaError_t Launch(const RangeProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
