#pragma once

#include <array>

#include "c/table/abi.h"
#include "ortolan/array.h"

namespace ortolan::capi {

// It has no destructor, so that the default allocator's can have static storage.
struct OrtMemoryInfo {
  std::array<char, 64> name = {"Cpu"};
  int id = 0;
  OrtAllocatorType allocator_type = OrtAllocatorType::kDevice;
  OrtMemType memory_type = OrtMemType::kDefault;
  OrtMemoryInfoDeviceType device_type = OrtMemoryInfoDeviceType::kCpu;
  uint32_t vendor_id = 0;
  OrtDeviceMemoryType device_memory_type = OrtDeviceMemoryType::kDefault;
};

inline constexpr OrtMemoryInfo kCpuMemory;

// A provider's memory is named in lower case, so "Cuda" is "cuda". Memory that the CPU can address, such as
// "CudaPinned", counts as the process's own.
MemoryLocation LocationOf(const OrtMemoryInfo& info);
OrtMemoryInfo MemoryInfoOf(const MemoryLocation& location);

}  // namespace ortolan::capi
