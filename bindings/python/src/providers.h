#pragma once

// Provider libraries, and providers written in Python.

#include <nanobind/nanobind.h>

#include "ortolan/custom.h"
#include "references.h"

namespace ortolan::python {

// Adds the functions that concern provider libraries, which _core.pyi describes.
void BindProviders(nb::module_& module);

// A provider that calls an `ortolan._providers.python.Adapter`. `references` must outlive the load.
std::shared_ptr<const CustomProvider> MakePythonProvider(nb::handle adapter, References& references);

}  // namespace ortolan::python
