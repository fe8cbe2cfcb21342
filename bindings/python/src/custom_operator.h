#pragma once

#include <memory>
#include <string>

#include "session/options.h"

namespace ortolan::python {

// An operator that finds its function, by name, in the current Crossing. It holds no Python object, so a session hides
// none from the garbage collector and can be closed after the interpreter has gone.
std::shared_ptr<const CustomOperator> MakePythonOperator(std::string name);

}  // namespace ortolan::python
