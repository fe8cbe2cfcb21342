#pragma once

#include "tensor/tensor.h"

namespace ortolan {

// The elements of a tensor that are read or computed only when something first looks at them. See
// graph/weight_loader.h.
class Deferred {
 public:
  // Gives the same dense tensor each time, which is not deferred itself. Any thread may call it.
  virtual const Tensor& Get() = 0;

 protected:
  ~Deferred() = default;
};

inline bool IsDeferred(const Tensor& tensor) { return tensor && tensor.buffer().deferred() != nullptr; }

// The same view of the same elements, as a tensor that is not deferred.
Tensor Resolved(const Tensor& tensor);

}  // namespace ortolan
