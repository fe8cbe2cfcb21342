#pragma once

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Dense vectors of int64.
struct Distinct {
  Tensor first_places;  // Where each distinct slice first occurs.
  Tensor counts;        // How often it does.
  Tensor numbers;       // For every slice, which of the distinct ones it is.
};

// Finds the distinct slices along an axis of a dense tensor, in rising order or in that of their first places.
// All NaNs are one value, larger than any other.
Distinct FindDistinct(const Context& context, const Tensor& tensor, int64_t axis, bool sorted);

}  // namespace ortolan
