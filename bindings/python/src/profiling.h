#pragma once

#include <nanobind/nanobind.h>

namespace ortolan::python {

// Profile, the log of fusions, and what this machine is and can do.
void BindProfiling(nanobind::module_& module);

}  // namespace ortolan::python
