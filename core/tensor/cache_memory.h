#pragma once

// Key-value caches: tensors [..., rows, columns] that gain rows from run to run.
//
// A cache starts dense and alone in its memory. One that comes back to be extended moves to memory with rows to spare,
// which the later, longer caches then share. Each row is written once, so no holder ever sees a change.

#include <cstdint>

#include "tensor/tensor.h"

namespace ortolan {

// With elements of any value. A `roomy` one is strided, and has rows to spare.
Tensor NewCache(DataType type, const Shape& shape, bool roomy);

// Whether it is a cache just as NewCache or Lengthened gave it, rather than some other view of one.
bool IsCache(const Tensor& tensor);

// Whether it lies in the memory of a roomy cache, and so must never be written.
bool SharesCache(const Tensor& tensor);

// The same cache with `rows` more, which are the caller's to write. Gives no tensor where there is no room, or where
// someone else has taken it first.
Tensor Lengthened(const Tensor& cache, int64_t rows);

}  // namespace ortolan
