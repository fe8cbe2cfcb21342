#include "providers/cuda/runtime/check.h"

#include "base/error.h"
#include "base/log.h"

namespace ortolan::cuda {
namespace {

std::string Describe(cudaError_t status, std::string_view doing) {
  return Format("CUDA failed to {}: {} ({})", doing, std::string_view(cudaGetErrorString(status)),
                std::string_view(cudaGetErrorName(status)));
}

}  // namespace

void Check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  throw Error(status == cudaErrorMemoryAllocation ? ErrorCode::kOutOfMemory : ErrorCode::kFail,
              Describe(status, doing));
}

void Warn(cudaError_t status, std::string_view doing) noexcept {
  // A runtime that is shutting down has released everything itself.
  if (status == cudaSuccess || status == cudaErrorCudartUnloading) return;
  Logger(Severity::kWarning).Log(Severity::kWarning, "{}", Describe(status, doing));
}

int AttributeOf(int device, cudaDeviceAttr attribute) {
  int value = 0;
  Check(cudaDeviceGetAttribute(&value, attribute, device), "describe a device");
  return value;
}

}  // namespace ortolan::cuda
