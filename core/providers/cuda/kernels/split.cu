#include "providers/cuda/kernels/common.cuh"
#include "providers/cuda/kernels/split.h"

namespace ortolan::cuda {
namespace {

// Brings a row's largest number to between 2^13 and 2^14, well within float16. Bfloat16 has the range of float32.
template <class T>
__device__ int ExponentFor(float largest) {
  return std::is_same_v<T, __half> && largest > 0 ? Larger(ilogbf(largest) - 13, FLT_MIN_EXP) : 0;
}

template <class T>
__global__ void Split(const SplitProblem problem) {
  for (int64_t row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const float* const x = problem.x + row * problem.length;
    T *const highs = static_cast<T*>(problem.parts) + row * problem.length, *const lows =
                                                                                highs + problem.rows * problem.length;
    float largest = 0;
    for (int64_t i = threadIdx.x; i < problem.length; i += blockDim.x) {
      if (fabsf(x[i]) <= FLT_MAX) largest = fmaxf(largest, fabsf(x[i]));
    }
    const int exponent = ExponentFor<T>(AcrossBlock(largest, Highest()));
    if (threadIdx.x == 0) problem.scales[row] = ldexpf(1, exponent);
    const float factor = ldexpf(1, -exponent);
    for (int64_t i = threadIdx.x; i < problem.length; i += blockDim.x) {
      const float scaled = x[i] * factor, high = static_cast<float>(highs[i] = static_cast<T>(scaled));
      lows[i] = static_cast<T>(fabsf(high) <= FLT_MAX ? scaled - high : 0);
    }
  }
}

__global__ void Join(const JoinProblem problem) {
  const int64_t items = problem.rows * problem.length;
  for (int64_t item = FirstItem(); item < items; item += ItemStep()) {
    const int64_t row = item / problem.length;
    // An infinite weight makes the low product NaN, where the whole one is infinite.
    const float high = problem.products[item], low = fabsf(high) <= FLT_MAX ? problem.products[items + item] : 0;
    const float bias = problem.bias != nullptr ? problem.bias[item - row * problem.length] : 0;
    problem.y[item] = (high + low) * problem.scales[row] + bias;
  }
}

}  // namespace

cudaError_t Launch(const SplitProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForRows(problem.rows, problem.length);
  return ForHalves(problem.type, [&]<class T>(T) { return Start(Split<T>, grid, problem, stream); });
}

cudaError_t Launch(const JoinProblem& problem, cudaStream_t stream) {
  return Start(Join, GridForItems(problem.rows * problem.length), problem, stream);
}

}  // namespace ortolan::cuda
