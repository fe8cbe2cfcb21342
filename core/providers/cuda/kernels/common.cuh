#pragma once

// What all kernels use. Grids and blocks have one axis, and all shared memory is dynamic.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <climits>
#include <cmath>
#include <type_traits>

#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kWholeWarp = 0xFFFFFFFF;
// A block of this size can be launched however many registers its threads take.
inline constexpr int kMostThreads = 256;

// The type in which elements of type T are computed.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 2, float, T>;

// Booleans are bytes here.
using Boolean = uint8_t;

// One load or store.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T at[kCount];
};

template <int kCount, class T>
__device__ Pack<T, kCount> Load(const T* first) {
  return *reinterpret_cast<const Pack<T, kCount>*>(first);
}

template <class T, int kCount>
__device__ void Store(T* first, const Pack<T, kCount>& pack) {
  *reinterpret_cast<Pack<T, kCount>*>(first) = pack;
}

// Both give NaN if either is.
template <class T>
__host__ __device__ T Larger(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
__host__ __device__ T Smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

// Integers wrap around.
template <class T>
using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;

template <class T>
__device__ T Sum(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

__host__ __device__ inline int64_t Tiles(int64_t count, int64_t tile) { return (count + tile - 1) / tile; }

// The smallest power of two that covers `count`, but no more than `most`.
inline int PowerOfTwo(int64_t count, int most) {
  int power = 1;
  while (power < count && power < most) power *= 2;
  return power;
}

extern __shared__ Pack<unsigned char, 16> shared_memory[];

template <class T>
__device__ T* Shared() {
  return reinterpret_cast<T*>(shared_memory);
}

// For a loop in which the whole grid covers some items.
__device__ inline int64_t FirstItem() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ItemStep() { return int64_t{gridDim.x} * blockDim.x; }

// Gives each of `lanes` neighbouring threads, a power of two, the combination of their values. The whole warp calls it.
template <class Combine>
__device__ float AcrossLanes(float value, int lanes, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

inline constexpr size_t kBytesAcrossBlock = kMostThreads / kWarp * sizeof(float);

// The same for a block of whole warps, through the first kBytesAcrossBlock of shared memory.
template <class Combine>
__device__ float AcrossBlock(float value, Combine combine) {
  value = AcrossLanes(value, kWarp, combine);
  if (blockDim.x == kWarp) return value;
  float* const of_warps = Shared<float>();
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = of_warps[0];
  for (unsigned warp = 1; warp < blockDim.x / kWarp; ++warp) value = combine(value, of_warps[warp]);
  __syncthreads();
  return value;
}

struct Plus {
  __device__ float operator()(float a, float b) const { return a + b; }
};

// Passes over NaN, which reaches a softmax's result through its own exponential.
struct Highest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

__device__ inline void Report(const FaultSite& site, int64_t value, int64_t limit) {
  if (site.fault == nullptr || atomicCAS(&site.fault->site, 0, site.number) != 0) return;
  site.fault->value = value;
  site.fault->limit = limit;
}

struct Grid {
  int64_t blocks;
  int threads = kMostThreads;
  size_t shared_bytes = 0;
};

// A few times what any GPU holds at once. Kernels loop over the rest.
inline constexpr int64_t kMostLoopingBlocks = 8192;

inline Grid GridForItems(int64_t items) { return {Smaller(Tiles(items, kMostThreads), kMostLoopingBlocks)}; }

// A block for each row, whose threads take about four items each.
inline Grid GridForRows(int64_t rows, int64_t items) {
  return {Smaller(rows, kMostLoopingBlocks), Larger(PowerOfTwo(items / 4, kMostThreads), kWarp), kBytesAcrossBlock};
}

template <class Problem>
cudaError_t Start(void (*kernel)(Problem), const Grid& grid, const Problem& problem, cudaStream_t stream) {
  constexpr size_t kSharedWithoutAsking = size_t{48} << 10;
  if (grid.blocks == 0) return cudaSuccess;
  if (grid.blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  if (grid.shared_bytes > kSharedWithoutAsking) {
    const cudaError_t status =
        cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(grid.shared_bytes));
    if (status != cudaSuccess) return status;
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(grid.blocks));
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, problem);
}

// These call `launch` with a value of the C++ type.
template <class Launcher>
cudaError_t ForHalves(DataType type, Launcher launch) {
  if (type == DataType::kBfloat16) return launch(__nv_bfloat16{});
  return type == DataType::kFloat16 ? launch(__half{}) : cudaErrorInvalidValue;
}

template <class Launcher>
cudaError_t ForFloats(DataType type, Launcher launch) {
  return type == DataType::kFloat32 ? launch(float{}) : ForHalves(type, launch);
}

template <class Launcher>
cudaError_t ForNumbers(DataType type, Launcher launch) {
  if (type == DataType::kInt32) return launch(int32_t{});
  return type == DataType::kInt64 ? launch(int64_t{}) : ForFloats(type, launch);
}

template <class Launcher>
cudaError_t ForAllTypes(DataType type, Launcher launch) {
  return type == DataType::kBool ? launch(Boolean{}) : ForNumbers(type, launch);
}

}  // namespace ortolan::cuda
