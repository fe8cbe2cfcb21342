#pragma once

// Which GPUs this process may use. Both functions throw, saying what is missing, unless the kernels can run on one.

#include <optional>

namespace ortolan::cuda {

// Asks the CUDA runtime. That initialises the driver, after which a forked child cannot use CUDA.
int CountDevices();

// Asks NVML, which leaves the driver uninitialised. Returns nothing if NVML is not installed.
std::optional<int> CountDevicesWithoutDriver();

// As 75 for compute capability 7.5. Throws unless the kernels can run on that device.
int UsableCapability(int device);

}  // namespace ortolan::cuda
