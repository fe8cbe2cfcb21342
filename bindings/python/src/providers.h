#pragma once

// Provider libraries, and providers written in Python.

#include <nanobind/nanobind.h>

#include "references.h"
#include "session/session.h"

namespace ortolan::python {

// Adds the functions that concern provider libraries, which _core.pyi describes.
void BindProviders(nb::module_& module);

// Fills in what an `ortolan._loading.Request` says of providers. `references` must outlive the load.
void ReadProviders(nb::handle request, References& references, SessionOptions& options);

nb::list DescribeAssignments(const Session& session);

}  // namespace ortolan::python
