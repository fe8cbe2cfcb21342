// The calls of NVIDIA's management library that the provider makes. It is a library of its own, and starts no driver.

#include "machine.h"
#include "providers/cuda/runtime/nvml_interface.h"

using namespace ortolan::cuda::nvml;

extern "C" {

Init nvmlInit_v2;
Shutdown nvmlShutdown;
GetCudaDriverVersion nvmlSystemGetCudaDriverVersion_v2;
GetCount nvmlDeviceGetCount_v2;
GetHandle nvmlDeviceGetHandleByIndex_v2;
GetCapability nvmlDeviceGetCudaComputeCapability;

Status nvmlInit_v2() { return static_cast<Status>(emulation::Setting("EMULATED_NVML_STATUS", kSuccess)); }

Status nvmlShutdown() { return kSuccess; }

Status nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = CUDART_VERSION;
  return kSuccess;
}

Status nvmlDeviceGetCount_v2(unsigned* count) {
  *count = emulation::Setting("EMULATED_DEVICES", emulation::kDevices);
  return kSuccess;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, Handle* device) {
  *device = nullptr;
  return kSuccess;
}

Status nvmlDeviceGetCudaComputeCapability(Handle /*device*/, int* major, int* minor) {
  const int capability = emulation::Setting("EMULATED_CAPABILITY", 86);
  *major = capability / 10;
  *minor = capability % 10;
  return kSuccess;
}

}  // extern "C"
