#pragma once

// Which GPUs this process may use. Both functions throw, saying what is missing, unless the kernels can run on one.

#include <optional>

namespace ortolan::cuda {

// Starts the driver, which a child of fork can then never use.
int CountDevices();

// Asks NVIDIA's management library, which does no such harm. Gives nothing where that is not installed.
std::optional<int> CountDevicesWithoutDriver();

// As 75 for compute capability 7.5. Throws unless the kernels can run on that device.
int UsableCapability(int device);

}  // namespace ortolan::cuda
