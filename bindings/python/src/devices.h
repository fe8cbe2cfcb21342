#pragma once

// Tensors in a provider's memory, as Python objects.

#include <nanobind/nanobind.h>

#include "ortolan/array.h"

namespace ortolan::python {

namespace nb = nanobind;

// Adds the class `DeviceTensor`, which _core.pyi describes.
void BindDevices(nb::module_& module);

bool IsDeviceTensor(nb::handle object);
// The object must outlive the result, since it may be all that keeps another library's memory alive.
Array BorrowDeviceTensor(nb::handle object);
nb::object ToDeviceTensor(Array tensor);

// For the final hook: frees those that were never collected, so that their libraries can be unloaded.
void CloseDeviceTensors();

}  // namespace ortolan::python
