#include "providers/cuda/kernels/common.cuh"
#include "providers/cuda/kernels/gradients.h"

namespace ortolan::cuda {
namespace {

__global__ void SoftmaxGradient(const SoftmaxGradientProblem problem) {
  for (int64_t row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const int64_t first = row * problem.length + threadIdx.x, end = (row + 1) * problem.length;
    float sum = 0;
    for (int64_t i = first; i < end; i += blockDim.x) sum += problem.dy[i] * (problem.logarithm ? 1 : problem.y[i]);
    sum = AcrossBlock(sum, Plus());
    for (int64_t i = first; i < end; i += blockDim.x) {
      const float dy = problem.dy[i], y = problem.y[i];
      problem.dx[i] = problem.logarithm ? dy - expf(y) * sum : y * (dy - sum);
    }
  }
}

__global__ void NormGradient(const NormGradientProblem problem) {
  for (int64_t row = blockIdx.x; row < problem.rows; row += gridDim.x) {
    const int64_t start = row * problem.length;
    const float mean = problem.means != nullptr ? problem.means[row] : 0, factor = problem.inverse_deviations[row];
    float shift = 0, slope = 0;
    for (int64_t i = threadIdx.x; i < problem.length; i += blockDim.x) {
      const float scaled = problem.dy[start + i] * problem.scale[i];
      shift += scaled;
      slope += scaled * ((problem.x[start + i] - mean) * factor);
    }
    shift = problem.means != nullptr ? AcrossBlock(shift, Plus()) / static_cast<float>(problem.length) : 0;
    slope = AcrossBlock(slope, Plus()) / static_cast<float>(problem.length);
    for (int64_t i = threadIdx.x; i < problem.length; i += blockDim.x) {
      const float dy = problem.dy[start + i], normalized = (problem.x[start + i] - mean) * factor;
      problem.dx[start + i] = (dy * problem.scale[i] - shift - normalized * slope) * factor;
      problem.scale_terms[start + i] = dy * normalized;
    }
  }
}

__device__ uint32_t RandomWord(uint64_t seed, int64_t row, int64_t column) {
  constexpr int kRounds = 13, kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto low = static_cast<uint32_t>(seed), high = static_cast<uint32_t>(seed >> 32);
  const uint32_t keys[] = {low, high, low ^ high ^ 0x1BD11BDA};
  auto a = static_cast<uint32_t>(column / 32 * 16 + column % 16), b = static_cast<uint32_t>(row);
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    if (const uint32_t turn = round / 4; round % 4 == 0) {
      a += keys[turn % 3];
      b += keys[(turn + 1) % 3] + turn;
    }
    a += b;
    b = (b << kRotations[round % 8] | b >> (32 - kRotations[round % 8])) ^ a;
  }
  return column / 16 % 2 == 0 ? a : b;
}

__global__ void Dropout(const DropoutProblem problem) {
  const auto seed = static_cast<uint64_t>(*problem.seed), threshold = static_cast<uint64_t>(problem.ratio * 0x1p32F);
  for (int64_t item = FirstItem(); item < problem.count; item += ItemStep()) {
    const bool kept = RandomWord(seed, item / problem.row_length, item % problem.row_length) >= threshold;
    if (problem.x != nullptr) {
      static_cast<float*>(problem.y)[item] = problem.x[item] * (kept ? 1 / (1 - problem.ratio) : 0);
    } else {
      static_cast<Boolean*>(problem.y)[item] = kept;
    }
  }
}

}  // namespace

cudaError_t Launch(const SoftmaxGradientProblem& problem, cudaStream_t stream) {
  return Start(SoftmaxGradient, GridForRows(problem.rows, problem.length), problem, stream);
}

cudaError_t Launch(const NormGradientProblem& problem, cudaStream_t stream) {
  return Start(NormGradient, GridForRows(problem.rows, problem.length), problem, stream);
}

cudaError_t Launch(const DropoutProblem& problem, cudaStream_t stream) {
  return Start(Dropout, GridForItems(problem.count), problem, stream);
}

}  // namespace ortolan::cuda
