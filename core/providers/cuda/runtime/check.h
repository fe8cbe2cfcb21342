#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

namespace ortolan::cuda {

// Throws unless a call succeeded. `doing` completes "CUDA failed to".
void Check(cudaError_t status, std::string_view doing);

// For calls that release something, where nothing may be thrown: logs a failure.
void Warn(cudaError_t status, std::string_view doing) noexcept;

int AttributeOf(int device, cudaDeviceAttr attribute);

}  // namespace ortolan::cuda
