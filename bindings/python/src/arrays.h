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

// An array that shares a dense tensor's memory and keeps it alive.
nb::object ToArray(Tensor tensor, bool writable);

}  // namespace ortolan::python
