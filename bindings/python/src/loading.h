#pragma once

#include "arrays.h"
#include "crossing.h"
#include "references.h"

namespace ortolan::python {

using Loader = FunctionRef<void(const Environment&, const Model&, LoadOptions&, StopToken&)>;

// Reads an `ortolan._sessions.loading.Request`, and hands it to `loader` without the GIL. The Python objects that the
// graph calls go into `references`. Returns the arrays whose memory the model and the options have borrowed.
Lenders Load(nb::handle request, References& references, Loader loader);

void ImportWarnings();

}  // namespace ortolan::python
