#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "ortolan/data_type.h"

namespace ortolan {

struct ConvertKernels {
  // Returns false, and leaves the work to Convert, if it has no loop for this pair of types or a value is out of range.
  bool (*convert)(DataType from, const void* source, DataType to, void* destination, int64_t count);
};

}  // namespace ortolan
