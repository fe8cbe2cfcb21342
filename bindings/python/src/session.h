#pragma once

#include <nanobind/nanobind.h>

namespace ortolan::python {

// Adds the class `Session`, which _core.pyi describes.
void BindSession(nanobind::module_& module);

}  // namespace ortolan::python
