#pragma once

// The part of the interface of NVML, NVIDIA's management library, that is used. A test compares it with NVIDIA's
// header.

struct nvmlDevice_st;

namespace ortolan::cuda::nvml {

using Handle = nvmlDevice_st*;

enum Status : int { kSuccess = 0 };

using Init = Status();
using Shutdown = Status();
using GetCudaDriverVersion = Status(int* version);
using GetCount = Status(unsigned* count);
using GetHandle = Status(unsigned index, Handle* device);
using GetCapability = Status(Handle device, int* major, int* minor);

}  // namespace ortolan::cuda::nvml
