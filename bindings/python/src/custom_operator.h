#pragma once

#include <memory>

#include "references.h"
#include "session/options.h"

namespace ortolan::python {

// An operator that calls an `ortolan._custom_ops.Operator`.
std::shared_ptr<const CustomOperator> MakePythonOperator(Reference function);

}  // namespace ortolan::python
