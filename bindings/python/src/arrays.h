#pragma once

// Tensors as NumPy arrays, and back.

#include <nanobind/nanobind.h>

#include <vector>

#include "ortolan/array.h"

namespace ortolan::python {

namespace nb = nanobind;

// The objects whose memory tensors have borrowed. The core never holds a Python object, so it never needs the GIL.
using Lenders = std::vector<nb::object>;

void ImportNumpy();

bool IsArray(nb::handle object);

// Borrows an array's memory, or that of a dense copy in this machine's byte order. Strings are always copied.
Array BorrowNumpy(nb::handle array, Lenders& lenders);

// Borrows the memory of an array to write to, with its strides. Gives no value where the core cannot write its
// elements in place: for strings, another byte order, or unaligned memory.
Array BorrowForWriting(nb::handle array, Lenders& lenders);

// A new tensor with an array's type and shape.
Array AllocateLike(nb::handle array);

// The tensor that ToNumpy made this very array of, or null.
const Array* TensorBehind(nb::handle array);

// An array that shares a tensor's memory and keeps it alive.
nb::object ToNumpy(Array&& tensor);

}  // namespace ortolan::python
