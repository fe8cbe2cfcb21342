#pragma once

#include <cstdint>

#include "kernels/dispatch.h"
#include "ortolan/data_type.h"

namespace ortolan {

struct ConvertKernels {
  // Does nothing, and returns false, unless the types are a common pair and the values are easy ones.
  bool (*convert)(DataType from, const void* source, DataType to, void* destination, int64_t count);
};

}  // namespace ortolan
