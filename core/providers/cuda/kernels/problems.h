#pragma once

// What the host code and the kernels share. A problem is plain data, and an overload of Launch puts it on a stream.
// Its pointers are to device memory, its strides count elements, and 16-bit floats are computed in float32.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ortolan/data_type.h"

namespace ortolan::cuda {

// The first bad value that a run's kernels met. They go on with a harmless one, and the run fails at its end.
struct Fault {
  int64_t value, limit;
  int site;  // 0 for none.
};

struct FaultSite {
  Fault* fault = nullptr;
  int number = 0;
};

// Kernels that move a few neighbouring elements at once, where a problem says that it is `packed`, take this many.
inline constexpr int kPack = 4;

}  // namespace ortolan::cuda
