#pragma once

// What nvcc gives a kernel, for the host's compiler. It is included before each of the provider's .cu files. Types,
// constants and the runtime's declarations are NVIDIA's own headers.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

#pragma GCC visibility push(default)

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;

namespace emulation {

inline constexpr int kWarp = 32;

using Words = std::array<uint32_t, 6>;
using OfWarp = std::array<Words, kWarp>;

// Each waits for the whole block or the whole warp, and gives what all of its threads passed.
bool MeetBlock(bool vote);
const OfWarp& MeetWarp(unsigned mask, const Words& mine);

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel, size_t argument_bytes,
                   std::function<void()> thread);

}  // namespace emulation

#pragma GCC visibility pop

// NOLINTBEGIN(bugprone-reserved-identifier): the names are CUDA's.
inline void __syncthreads() { emulation::MeetBlock(false); }
inline int __syncthreads_or(int vote) { return emulation::MeetBlock(vote != 0); }
inline void __syncwarp(unsigned mask = 0xFFFFFFFF) { emulation::MeetWarp(mask, {}); }
inline void __threadfence() {}
#define __expf(x) expf(x)
#define __launch_bounds__(...)

inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  emulation::Words words{};
  std::memcpy(words.data(), &value, sizeof value);
  std::memcpy(&value, emulation::MeetWarp(mask, words)[(threadIdx.x % emulation::kWarp) ^ distance].data(),
              sizeof value);
  return value;
}
// NOLINTEND(bugprone-reserved-identifier)

// One thread runs at a time.
inline unsigned long long atomicAdd(unsigned long long* place, unsigned long long value) {
  return std::exchange(*place, *place + value);
}
inline int atomicCAS(int* place, int expected, int value) {
  return std::exchange(*place, *place == expected ? value : *place);
}

template <class Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Argument), const Argument& argument) {
  return emulation::Launch(*config, reinterpret_cast<const void*>(kernel), sizeof argument, [=] { kernel(argument); });
}
