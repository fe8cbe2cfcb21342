#pragma once

#include <nanobind/nanobind.h>

namespace ortolan::python {

// Adds the class `Runner`, a session on PyTorch's tensors, which _core.pyi describes.
void BindRunner(nanobind::module_& module);

}  // namespace ortolan::python
