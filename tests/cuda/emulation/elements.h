#pragma once

// Reads and writes the floats of the emulated libraries' arrays.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

namespace emulation {

inline size_t SizeOf(cudaDataType type) { return type == CUDA_R_32F ? 4 : 2; }

inline float ReadElement(cudaDataType type, const void* data, long long at) {
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(data)[at]);
  if (type == CUDA_R_16BF) return __bfloat162float(static_cast<const __nv_bfloat16*>(data)[at]);
  return static_cast<const float*>(data)[at];
}

inline void WriteElement(cudaDataType type, void* data, long long at, float value) {
  if (type == CUDA_R_16F) static_cast<__half*>(data)[at] = __float2half(value);
  if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16(value);
  if (type == CUDA_R_32F) static_cast<float*>(data)[at] = value;
}

}  // namespace emulation
