#include "providers/cuda/kernels/common.cuh"
#include "providers/cuda/kernels/low_bits.h"

namespace ortolan::cuda {
namespace {

__device__ float CodeAt(const LowBitMatrix& matrix, const uint8_t* codes, int64_t index) {
  const int code = codes[index * matrix.bits >> 3] >> (index * matrix.bits & 7) & ((1 << matrix.bits) - 1);
  const int sign = matrix.sign_bit;
  return static_cast<float>(sign == 0 ? code : (code & (sign - 1)) - (code & sign));
}

template <class T>
__device__ float ScaleAt(const LowBitMatrix& matrix, int64_t row, int64_t block) {
  return static_cast<float>(static_cast<const T*>(matrix.scales)[row * matrix.blocks + block]);
}

template <class T>
__device__ float ZeroAt(const LowBitMatrix& matrix, int64_t row, int64_t block) {
  if (matrix.zeros == nullptr) return matrix.usual_zero;
  if (matrix.float_zeros) return static_cast<float>(static_cast<const T*>(matrix.zeros)[row * matrix.blocks + block]);
  return CodeAt(matrix, static_cast<const uint8_t*>(matrix.zeros) + row * matrix.zero_bytes, block);
}

template <class T>
__global__ void Dequantize(const DequantizeProblem problem) {
  const LowBitMatrix& matrix = problem.matrix;
  for (int64_t item = blockIdx.x; item < problem.count; item += gridDim.x) {
    const int64_t pick = problem.picks != nullptr ? problem.picks[item] : problem.first + item;
    const int64_t row = pick < 0 ? pick + matrix.rows : pick;
    for (int64_t k = threadIdx.x; k < matrix.depth; k += blockDim.x) {
      float weight = 0;
      if (row >= 0 && row < matrix.rows) {
        const int64_t block = k >> matrix.block_shift;
        const float code = CodeAt(matrix, matrix.codes + row * matrix.row_bytes, k);
        weight = (code - ZeroAt<T>(matrix, row, block)) * ScaleAt<T>(matrix, row, block);
      }
      static_cast<T*>(problem.y)[item * matrix.depth + k] = static_cast<T>(weight);
    }
  }
}

// Each lane takes a word of codes at a time, which never spans two blocks.
template <class T, int kBits>
__global__ void MultiplyLowBits(const LowBitProductProblem problem) {
  constexpr int kCodes = 32 / kBits;
  const LowBitMatrix& matrix = problem.matrix;
  for (int64_t item = FirstItem() / kWarp; item < matrix.rows * problem.count; item += ItemStep() / kWarp) {
    const int64_t row = item / problem.count, vector = item % problem.count;
    const auto* const words = reinterpret_cast<const uint32_t*>(matrix.codes + row * matrix.row_bytes);
    const T* const x = static_cast<const T*>(problem.x) + vector * matrix.depth;
    float total = 0;
#pragma unroll 4
    for (int k = threadIdx.x % kWarp * kCodes; k < matrix.depth; k += kWarp * kCodes) {
      const uint32_t word = words[k / kCodes];
      const float zero = ZeroAt<T>(matrix, row, k >> matrix.block_shift);
      float sum = 0;
#pragma unroll
      for (int first = 0; first < kCodes; first += kPack) {
        const Pack<T, kPack> values = Load<kPack>(x + k + first);
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          const auto code = static_cast<float>(word >> (first + i) * kBits & ((1 << kBits) - 1));
          sum += (code - zero) * static_cast<float>(values.at[i]);
        }
      }
      total += sum * ScaleAt<T>(matrix, row, k >> matrix.block_shift);
    }
    total = AcrossLanes(total, kWarp, Plus());
    if (threadIdx.x % kWarp == 0) static_cast<T*>(problem.y)[vector * matrix.rows + row] = static_cast<T>(total);
  }
}

}  // namespace

cudaError_t Launch(const DequantizeProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForRows(problem.count, problem.matrix.depth);
  return ForFloats(problem.matrix.type, [&]<class T>(T) { return Start(Dequantize<T>, grid, problem, stream); });
}

cudaError_t Launch(const LowBitProductProblem& problem, cudaStream_t stream) {
  const int bits = problem.matrix.bits;
  return ForFloats(problem.matrix.type, [&]<class T>(T) {
    const auto kernel = bits == 2 ? MultiplyLowBits<T, 2> : bits == 4 ? MultiplyLowBits<T, 4> : MultiplyLowBits<T, 8>;
    return Start(kernel, GridForItems(problem.matrix.rows * problem.count * kWarp), problem, stream);
  });
}

}  // namespace ortolan::cuda
