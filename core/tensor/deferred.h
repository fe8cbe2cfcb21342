#pragma once

#include "tensor/tensor.h"

namespace ortolan {

// The elements of a tensor that are read or computed only when something first looks at them. The large constants of a
// model are deferred while it loads, so that few of them are in memory before they are packed, and so that those whose
// packed form is in a cache are never read. None is left once the load has ended.
class Deferred {
 public:
  // Gives the same dense tensor each time, which is not deferred itself. Any thread may call it.
  virtual const Tensor& Elements() = 0;

 protected:
  ~Deferred() = default;
};

}  // namespace ortolan
