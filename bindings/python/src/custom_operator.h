#pragma once

#include "ortolan/custom.h"
#include "references.h"

namespace ortolan::python {

// An operator that calls an `ortolan._operators.custom.Operator`.
KernelFactory MakePythonOperator(Reference function);

}  // namespace ortolan::python
