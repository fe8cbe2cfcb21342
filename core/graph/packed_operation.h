#pragma once

#include <cstdint>

#include "graph/operator.h"

namespace ortolan {

// An operation that holds its weights itself, so that the profiler cannot find them among its inputs.
class PackedOperation : public Operation {
 public:
  virtual int64_t WeightBytes() const = 0;
};

}  // namespace ortolan
