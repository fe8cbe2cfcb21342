#pragma once

#include "base/function_ref.h"
#include "crossing.h"

namespace ortolan::python {

using Loader = FunctionRef<void(const std::shared_ptr<Env>&, const ModelSource&, const SessionOptions&, StopToken&)>;

// Reads an `ortolan._loading.Request`, and hands it to `loader` without the GIL.
void Load(nb::handle request, Loader loader);

}  // namespace ortolan::python
