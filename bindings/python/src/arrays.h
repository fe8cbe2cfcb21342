#pragma once

// Tensors as NumPy arrays, and back.

#include <nanobind/nanobind.h>

#include <vector>

#include "tensor/tensor.h"

namespace ortolan::python {

namespace nb = nanobind;

// The objects whose memory tensors have borrowed. The core never holds a Python object, so it never needs the GIL.
using Lenders = std::vector<nb::object>;

void ImportNumpy();

bool IsArray(nb::handle object);

// Borrows an array's memory, or that of a dense copy in this machine's byte order. Strings are always copied.
Tensor BorrowArray(nb::handle array, Lenders& lenders);

// The key-value cache that ToArray made this very array of, or no tensor.
Tensor CacheBehind(nb::handle array);

// Lends a run the memory of a dense, writable array to write over. Gives no tensor for any other object.
Tensor DonateArray(nb::handle array, Lenders& lenders);

// An array that shares a tensor's memory and keeps it alive. The tensor is dense, or a cache.
nb::object ToArray(Tensor tensor, bool writable);

}  // namespace ortolan::python
