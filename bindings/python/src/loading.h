#pragma once

#include "base/function_ref.h"
#include "crossing.h"
#include "references.h"

namespace ortolan::python {

using Loader = FunctionRef<void(const std::shared_ptr<Env>&, const ModelSource&, const SessionOptions&, StopToken&)>;

// Reads an `ortolan._loading.Request`, and hands it to `loader` without the GIL. The Python objects that the
// graph needs go into `references`.
void Load(nb::handle request, References& references, Loader loader);

}  // namespace ortolan::python
