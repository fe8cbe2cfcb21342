#pragma once

// Key-value caches: tensors [..., rows, columns] that gain rows from run to run.
//
// A cache starts dense and alone in its buffer. When it comes back to be extended, it moves to a buffer with spare
// rows, which the later, longer caches then share. Each row is written once, so nobody who holds a cache sees it
// change.

#include <cstdint>

#include "tensor/tensor.h"

namespace ortolan {

// Allocates a cache, uninitialised. A `roomy` one has spare rows, and is therefore strided.
Tensor NewCache(DataType type, const Shape& shape, bool roomy);

// Whether it is a cache just as NewCache or Lengthened gave it, rather than some other view of one.
bool IsCache(const Tensor& tensor);

// Whether it lies in the memory of a roomy cache, and so must never be written.
bool SharesCache(const Tensor& tensor);

// The same cache with `rows` more, which the caller must write. Returns no tensor if there are no spare rows, or if
// another extension has already taken them.
Tensor Lengthened(const Tensor& cache, int64_t rows);

}  // namespace ortolan
