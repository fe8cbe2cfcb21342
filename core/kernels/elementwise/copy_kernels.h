#pragma once

// The kernel of CopyStrided.

#include <cstddef>
#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Strides count bytes.
struct CopyAxis {
  int64_t size = 1, source_stride = 0, destination_stride = 0;
};

// Two axes of a copy. The destination's elements lie closest along `columns`.
struct CopyPlane {
  int64_t element_size;
  CopyAxis rows, columns;
};

struct CopyKernels {
  void (*copy)(const CopyPlane& plane, const std::byte* source, std::byte* destination);
};

}  // namespace ortolan
